"""Adapters that make a `VectorEnv` from copies of a PettingZoo or Gymnasium environment."""
