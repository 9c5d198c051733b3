"""The cross-fitted nonlinear estimator, and the check that tells `auto` when to use it."""
