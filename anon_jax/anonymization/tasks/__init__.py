"""What to hide, and what must still work. A new task is a subclass of `Task`, and a line in `TASKS`."""

from anon_jax.anonymization.tasks.base import Task
from anon_jax.anonymization.tasks.db_bio import DbBioTask
from anon_jax.anonymization.tasks.medqa import MedQaTask
from anon_jax.anonymization.tasks.pupa import PupaTask
from anon_jax.anonymization.tasks.reanon import ReAnonTask
from anon_jax.anonymization.tasks.synthpai import SynthPaiTask
from anon_jax.anonymization.tasks.tab import TabTask

TASKS: dict[str, type[Task]] = {
    "reanon": ReAnonTask,
    "db_bio": DbBioTask,
    "synthpai": SynthPaiTask,
    "tab": TabTask,
    "pupa": PupaTask,
    "medqa": MedQaTask,
}
