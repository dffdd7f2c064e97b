"""File formats, one module each. `choice` picks the one for a file."""
