"""Paths, equivalence classes, the verifier and experiment design."""
