"""Sweeps on Dask: planning the runs, executing each once, and storing their results."""
