"""The analysis commands, one per module."""
