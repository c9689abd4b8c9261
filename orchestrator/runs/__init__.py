"""Configuring a run, and training it from its settings or its last checkpoint to its end."""
