"""KL, IKL, comparison, uncertainty and orientation."""
