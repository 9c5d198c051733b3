"""Evaluate causal models against experiments by the Interventional KL divergence."""
