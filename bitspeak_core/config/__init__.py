"""The settings: their schema, presets, parsing, and resolution for an environment."""
