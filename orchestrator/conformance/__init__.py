"""Conformance tests for any implementation of an agent's protocol."""
