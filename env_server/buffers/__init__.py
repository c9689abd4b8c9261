"""The replay buffer, and its windows of consecutive steps."""
