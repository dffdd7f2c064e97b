"""TFDS builders for the public data sets, stored as array_record and read without TensorFlow."""

from anon_jax.data.builders.reddit import Reddit, RedditRewrites
from anon_jax.data.builders.synthpai import Synthpai
from anon_jax.data.records import Record

BUILDERS = {"reddit": Reddit, "reddit_rewrites": RedditRewrites, "synthpai": Synthpai}


def load(name: str, split: str, data_dir: str = "") -> list[Record]:
    """One split of a public data set, from the folder `data_dir` or, if that is empty, from its source."""
    return BUILDERS[name].load(split, data_dir)
