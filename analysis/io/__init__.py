"""Readers that turn a run directory, or a log file from any tool, into a record per team."""
