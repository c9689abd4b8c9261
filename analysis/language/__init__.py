"""The analysis of one team's messages: metrics with intervals and baselines, and bit rules."""
