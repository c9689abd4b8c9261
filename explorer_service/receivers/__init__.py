"""What only the receiver has: the feedback of the exact estimator."""
