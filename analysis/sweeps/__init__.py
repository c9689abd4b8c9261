"""A sweep's results aggregated over seeds, and its HTML page."""
