"""What a blind reading's tables are drawn with."""

from anon_jax.reports.cells import interval
from anon_jax.reports.markdown import grid

__all__ = ["grid", "interval"]
