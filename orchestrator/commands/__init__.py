"""The functions of the public API, with one module for each command."""
