"""The stages that train and measure anonymizers."""
