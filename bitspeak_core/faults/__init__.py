"""Channel faults: their classes, the syntax of their specs, and their schedule."""
