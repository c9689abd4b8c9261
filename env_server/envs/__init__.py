"""Vectorized environments: many copies of one environment that step together."""
