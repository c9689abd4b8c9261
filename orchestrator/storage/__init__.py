"""Writing a run directory: run.json, metrics, message logs and checkpoints."""
