"""The kinds of stage. A new one is a frozen dataclass of its settings, and a line below."""

from typing import Protocol, runtime_checkable

from anon_jax.experiment.dp.budgeting import Spend
from anon_jax.experiment.graph import Declaring
from anon_jax.experiment.run import Run
from anon_jax.experiment.settings import Settings
from anon_jax.experiment.stages.actg_arl.features import FeaturesStage
from anon_jax.experiment.stages.actg_arl.generator import GeneratorStage
from anon_jax.experiment.stages.actg_arl.label import LabelStage
from anon_jax.experiment.stages.actg_arl.steer import AnchorsStage, SteerStage
from anon_jax.experiment.stages.anonymization.dpo import DpoStage
from anon_jax.experiment.stages.anonymization.evaluate import AssessStage, EvaluateStage
from anon_jax.experiment.stages.anonymization.finder import FinderStage
from anon_jax.experiment.stages.anonymization.grpo import GrpoStage
from anon_jax.experiment.stages.anonymization.questions import QuestionsStage
from anon_jax.experiment.stages.anonymization.roles import RolesStage
from anon_jax.experiment.stages.anonymization.search import SearchStage
from anon_jax.experiment.stages.anonymization.sft import SftStage
from anon_jax.experiment.stages.anonymization.teach import TeachStage
from anon_jax.experiment.stages.anonymization.verifier import VerifierStage
from anon_jax.experiment.stages.export import ExportStage
from anon_jax.experiment.stages.synthesis.evolve import EvolveStage
from anon_jax.experiment.stages.synthesis.fidelity import FidelityStage
from anon_jax.experiment.stages.synthesis.synthesize import SynthesizeStage


class Stage(Declaring, Protocol):
    def check(self, run: Run, name: str) -> None:
        """Refuses bad data or settings before any stage runs. The runner checks the declared models."""

    def run(self, run: Run, name: str) -> None:
        """Does the work in the workdir's folder `name`, resuming if it was interrupted."""

    def summary(self, run: Run, name: str) -> str:
        """What to tell the user once the stage has finished."""


@runtime_checkable
class Spending(Protocol):
    def spend(self, settings: Settings) -> Spend | None:
        """What the stage releases of the protected data, if anything."""


ANONYMIZATION: dict[str, type[Stage]] = {
    "sft": SftStage,
    "dpo": DpoStage,
    "grpo": GrpoStage,
    "finder": FinderStage,
    "verifier": VerifierStage,
    "teach": TeachStage,
    "questions": QuestionsStage,
    "search": SearchStage,
    "roles": RolesStage,
    "evaluate": EvaluateStage,
    "assess": AssessStage,
}
SYNTHESIS: dict[str, type[Stage]] = {
    "label": LabelStage,
    "features": FeaturesStage,
    "generator": GeneratorStage,
    "anchors": AnchorsStage,
    "steer": SteerStage,
    "evolve": EvolveStage,
    "synthesize": SynthesizeStage,
    "fidelity": FidelityStage,
}
KINDS: dict[str, type[Stage]] = {**ANONYMIZATION, **SYNTHESIS, "export": ExportStage}
