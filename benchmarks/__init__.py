"""anon_jax beside its peers. See docs/performance.md."""
