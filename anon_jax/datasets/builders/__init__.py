"""TFDS builders for the public data sets, stored as array_record and read without TensorFlow."""

from anon_jax.data.records import Record
from anon_jax.datasets.builders.base import Builder
from anon_jax.datasets.builders.builtin import (
    Builtin,
    BuiltinDrafts,
    BuiltinHard,
    BuiltinSamples,
    BuiltinTrajectories,
)
from anon_jax.datasets.builders.db_bio import OCCUPATIONS as OCCUPATIONS
from anon_jax.datasets.builders.db_bio import DbBio
from anon_jax.datasets.builders.edits import Edits
from anon_jax.datasets.builders.pupa import Pupa
from anon_jax.datasets.builders.questions import (
    ArcQuestions,
    Gsm8kQuestions,
    MedqaQuestions,
    OpenbookqaQuestions,
)
from anon_jax.datasets.builders.reddit import Reddit, RedditRewrites
from anon_jax.datasets.builders.synthpai import Synthpai, SynthpaiProfiles
from anon_jax.datasets.builders.tab import Tab
from anon_jax.datasets.builders.teacher import TeacherAttacks, TeacherTrajectories

BUILDERS: dict[str, type[Builder]] = {
    "builtin": Builtin,
    "builtin_hard": BuiltinHard,
    "builtin_drafts": BuiltinDrafts,
    "builtin_trajectories": BuiltinTrajectories,
    "builtin_samples": BuiltinSamples,
    "edits": Edits,
    "reddit": Reddit,
    "reddit_rewrites": RedditRewrites,
    "synthpai": Synthpai,
    "synthpai_profiles": SynthpaiProfiles,
    "teacher_attacks": TeacherAttacks,
    "teacher_trajectories": TeacherTrajectories,
    "db_bio": DbBio,
    "tab": Tab,
    "pupa": Pupa,
    "medqa": MedqaQuestions,
    "gsm8k": Gsm8kQuestions,
    "arc": ArcQuestions,
    "openbookqa": OpenbookqaQuestions,
}


def load(name: str, split: str, data_dir: str = "") -> list[Record]:
    """One split of a public data set, from the folder `data_dir` or, if that is empty, from its source."""
    return BUILDERS[name].load(split, data_dir)
