"""Matplotlib figures. Each function plots and saves the values passed to it."""
