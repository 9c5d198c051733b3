"""Categorical distributions: models with probability tables, exact inference and counting."""
