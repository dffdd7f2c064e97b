"""Text privacy with small local language models."""
