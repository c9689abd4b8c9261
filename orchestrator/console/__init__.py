"""The console: a local web page for watching a run and injecting channel faults."""
