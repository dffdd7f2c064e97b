"""The kinds of stage. A new one is a frozen dataclass of its settings, and a line in `KINDS`."""

from typing import Protocol

from anon_jax.experiment.run import Run
from anon_jax.experiment.stages.dpo import DpoStage
from anon_jax.experiment.stages.evaluate import EvaluateStage
from anon_jax.experiment.stages.export import ExportStage
from anon_jax.experiment.stages.grpo import GrpoStage
from anon_jax.experiment.stages.sft import SftStage
from anon_jax.experiment.stages.teach import TeachStage


class Stage(Protocol):
    def check(self, run: Run, name: str) -> None:
        """Refuses what it can before any stage runs."""

    def run(self, run: Run, name: str) -> None:
        """Does the work in the workdir's folder `name`, resuming if it was interrupted."""

    def summary(self, run: Run, name: str) -> str:
        """What to tell the user once the stage has finished."""


KINDS: dict[str, type[Stage]] = {
    "teach": TeachStage,
    "sft": SftStage,
    "dpo": DpoStage,
    "grpo": GrpoStage,
    "evaluate": EvaluateStage,
    "export": ExportStage,
}
