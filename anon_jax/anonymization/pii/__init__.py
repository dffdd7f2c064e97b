"""Direct identifiers, such as names, addresses and numbers."""
