"""Prompt search: evolves an instruction for a task, and keeps the privacy-utility front."""
