"""What only the sender has: its sampled messages and their gradients."""
