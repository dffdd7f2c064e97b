"""What a recipe needs of a slice, from its config and those of its models alone."""
