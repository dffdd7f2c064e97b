"""TFDS builders for the public data sets, stored as array_record and read without TensorFlow."""

from anon_jax.data.builders.base import CommentBuilder
from anon_jax.data.builders.reddit import Reddit, RedditRewrites
from anon_jax.data.builders.synthpai import Synthpai, SynthpaiProfiles
from anon_jax.data.builders.teacher import TeacherAttacks, TeacherTrajectories
from anon_jax.data.records import Record

BUILDERS: dict[str, type[CommentBuilder]] = {
    "reddit": Reddit,
    "reddit_rewrites": RedditRewrites,
    "synthpai": Synthpai,
    "synthpai_profiles": SynthpaiProfiles,
    "teacher_attacks": TeacherAttacks,
    "teacher_trajectories": TeacherTrajectories,
}


def load(name: str, split: str, data_dir: str = "") -> list[Record]:
    """One split of a public data set, from the folder `data_dir` or, if that is empty, from its source."""
    return BUILDERS[name].load(split, data_dir)
