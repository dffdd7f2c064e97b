"""Synthetic text under differential privacy: features, their generator, control and fidelity."""
