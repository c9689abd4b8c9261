"""Starts and supervises the services, commands them, and writes the run directory."""
