"""Greedy evaluation of a pair and its baselines, and queries to a saved pair."""
