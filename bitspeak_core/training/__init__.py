"""Optimization and saved state, shared by the agents and the critics."""
