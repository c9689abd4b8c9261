"""The channel from Observers to Explorers, and the backward pass of feedback through it."""
