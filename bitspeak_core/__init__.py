"""Code that the processes share: config, faults, RPC, run directories, networks and training."""
