"""A run's model as a Hugging Face folder."""
