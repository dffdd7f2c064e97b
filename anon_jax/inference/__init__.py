"""Batched sampling and scoring behind one `LanguageModel` interface."""
