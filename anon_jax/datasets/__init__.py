"""The data that ships with the package."""
