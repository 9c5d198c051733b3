"""Plots in matplotlib. Each takes an optional `ax` and returns it."""
