"""The stages that make and measure private synthetic text."""
