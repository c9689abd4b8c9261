"""The training algorithms, which turn stored transitions into the agents' training targets."""
