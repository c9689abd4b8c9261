"""Intervals, and the verdicts and curves that rest on them."""
