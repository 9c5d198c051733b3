"""Linear-Gaussian models, and their family statistics from models and from samples."""
