"""Plots, exports and the HTML report."""
