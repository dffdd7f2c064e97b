"""A run's model as a Hugging Face folder or a GGUF file."""
