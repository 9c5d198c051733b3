"""Learned representations: the discrepancy VAE, and scores for latent graphs."""
