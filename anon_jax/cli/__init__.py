"""The `anon-jax` commands, one file each. The only place that knows flags."""
