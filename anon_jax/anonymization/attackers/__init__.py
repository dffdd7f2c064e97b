"""Models that infer an author's attributes."""
