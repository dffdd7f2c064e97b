"""A run's differential privacy: its budget, its charges and its claim."""
