"""The discrepancy VAE. This is the only package that imports torch."""
