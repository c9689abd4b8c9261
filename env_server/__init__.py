"""The environment server: environments, channel, replay buffer, critics and training loop."""
