"""The scripts behind benchmarks/README.md. Run each as `python -m benchmarks.NAME`."""
