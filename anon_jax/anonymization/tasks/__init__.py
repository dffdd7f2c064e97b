"""What to hide, and what must still work. A new task is a subclass of `Task`, and a line in `TASKS`."""

from anon_jax.anonymization.tasks.base import Task
from anon_jax.anonymization.tasks.db_bio import DbBio
from anon_jax.anonymization.tasks.medqa import MedQa
from anon_jax.anonymization.tasks.pupa import Pupa
from anon_jax.anonymization.tasks.reanon import ReAnon
from anon_jax.anonymization.tasks.synthpai import SynthPai
from anon_jax.anonymization.tasks.tab import Tab

TASKS: dict[str, type[Task]] = {
    "reanon": ReAnon,
    "db_bio": DbBio,
    "synthpai": SynthPai,
    "tab": Tab,
    "pupa": Pupa,
    "medqa": MedQa,
}
