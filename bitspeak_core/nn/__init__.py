"""Network modules, input encoders and losses that the agents and critics share."""
