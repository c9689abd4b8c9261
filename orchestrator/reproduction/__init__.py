"""Declarations of published experiments, and the evaluation of their claims over seeds."""
