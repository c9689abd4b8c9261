"""Built-in environments, which step all their copies in NumPy arrays."""
