"""Locating, hashing and loading user code: environments, networks and losses."""
