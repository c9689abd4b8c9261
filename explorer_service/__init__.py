"""The Explorer (receiver): maps messages to actions, and computes the loss and the feedback."""
