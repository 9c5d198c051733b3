"""Models and family statistics for each kind of distribution."""
