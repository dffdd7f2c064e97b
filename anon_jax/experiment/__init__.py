"""Recipes: configs, workdirs and the stages that run in them."""
