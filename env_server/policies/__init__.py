"""The policies that select a team's actions: an agent pair, its critic, or a script."""
