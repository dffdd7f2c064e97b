"""Recipes. Each file but `base` is one, named on the command line by its stem."""
