"""One training loop and the objectives that it runs."""
