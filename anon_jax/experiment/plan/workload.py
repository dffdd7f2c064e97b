"""How much each kind of stage asks of its models. No data is read, so a data set's size is a guess."""

from typing import NamedTuple

from anon_jax.anonymization.attackers.attacks import Adaptive
from anon_jax.data.records import ATTRIBUTES
from anon_jax.experiment import rewriting
from anon_jax.experiment.config import Recipe
from anon_jax.experiment.graph import Graph, Load, Role
from anon_jax.experiment.plan.catalogue import is_local_language_model
from anon_jax.experiment.stages import Stage
from anon_jax.experiment.stages.actg_arl.features import FeaturesStage
from anon_jax.experiment.stages.actg_arl.generator import GeneratorStage
from anon_jax.experiment.stages.actg_arl.label import LabelStage
from anon_jax.experiment.stages.actg_arl.steer import AnchorsStage
from anon_jax.experiment.stages.anonymization.classifier import ClassifierStage
from anon_jax.experiment.stages.anonymization.dpo import DpoStage
from anon_jax.experiment.stages.anonymization.evaluate import BenchmarkStage, EvaluateStage
from anon_jax.experiment.stages.anonymization.questions import QuestionsStage
from anon_jax.experiment.stages.anonymization.roles import RolesStage
from anon_jax.experiment.stages.anonymization.search import SearchStage
from anon_jax.experiment.stages.anonymization.sft import SftStage
from anon_jax.experiment.stages.anonymization.teach import TeachStage
from anon_jax.experiment.stages.export import ExportStage
from anon_jax.experiment.stages.synthesis.evolve import EvolveStage
from anon_jax.experiment.stages.synthesis.fidelity import FidelityStage
from anon_jax.experiment.stages.synthesis.synthesize import SynthesizeStage
from anon_jax.experiment.stages.training import ModelStage
from anon_jax.models.architecture import Lora
from anon_jax.training.grpo import Grpo

TEXTS = 1000  # In a data set that has no limit.
_PROBE = Lora(8, 16.0)  # What an adaptive attacker and fidelity's learner fit.


class Inference(NamedTuple):
    load: Load
    prompts: int  # In the whole stage.
    at_once: int  # The most that one call is given.
    longest: int  # Tokens in a prompt with its reply.
    samples: bool  # Or else it only scores.


class Training(NamedTuple):
    load: Load  # The model that it starts from.
    lora: Lora
    examples: int  # In the whole stage, with repeats.
    longest: int  # Tokens in a row's longest example or group.
    is_private: bool = False
    runs: int = 1  # Each leaves checkpoints of its own.


class Workload(NamedTuple):
    inference: list[Inference]
    training: list[Training]


def of(recipe: Recipe, graph: Graph, name: str) -> Workload:
    loads = filter(is_local_language_model, graph[name].loads)
    uses = (_inference(recipe, recipe.stages[name], load) for load in loads)
    inference = {(use.load.name, use.samples): use for use in uses if use.prompts}  # Once for all its roles.
    return Workload(list(inference.values()), _training(recipe, graph.before(name), name))


def _inference(recipe: Recipe, stage: Stage, load: Load) -> Inference:
    prompts, samples = _prompts(recipe, stage), Role.NEEDS_WEIGHTS not in load.role
    if isinstance(stage, LabelStage):
        features = recipe.settings.corpus.features
        if samples:  # The writer makes up public texts, or drafts one schema.
            prompts = 20 * stage.topics if features == "topic" else 1
        samples = samples or features == "summary"
    return Inference(load, prompts, _at_once(stage, prompts), _longest(recipe, stage), samples)


def _at_once(stage: Stage, prompts: int) -> int:
    match stage:
        case Grpo():
            return stage.batch_size * stage.group_size
        case TeachStage():
            return min(prompts, rewriting.CHUNK)
        case SearchStage():
            return stage.validation_size
    return prompts


def _prompts(recipe: Recipe, stage: Stage) -> int:
    """How many each of its models is given."""
    match stage:
        case Grpo():
            return stage.steps * stage.batch_size * stage.group_size
        case SftStage():
            return stage.samples
        case TeachStage():
            rounds = getattr(stage.method.settings, "rounds", 1)
            return len(stage.data) * (stage.limit or TEXTS) * 2 * rounds  # An attack and a rewrite.
        case BenchmarkStage():
            return len(stage.sources()) * (stage.limit or TEXTS) * 2 * (1 + len(stage.methods))
        case RolesStage():
            return (stage.limit or TEXTS) * (2 + len(ATTRIBUTES)) + len(stage.rated) * TEXTS
        case QuestionsStage():
            return stage.size
        case SearchStage():
            return stage.budget
        case LabelStage():
            return recipe.settings.privacy.size or TEXTS
        case FeaturesStage():
            return stage.rows
        case AnchorsStage():
            return stage.count * stage.best_of
        case EvolveStage():
            return stage.count * (1 + stage.variations * stage.rounds)
        case SynthesizeStage():
            return stage.count
        case FidelityStage():
            return 3 * stage.limit  # Two real sets and a synthetic one.
        case DpoStage() | GeneratorStage() | ClassifierStage() | ExportStage():
            return 0
    raise TypeError(f"{type(stage).__name__} has no workload")


def _longest(recipe: Recipe, stage: Stage) -> int:
    """A stage with no limit of its own is taken to meet texts as long as any that the recipe trains on."""
    if isinstance(stage, ModelStage):
        return stage.max_length
    lengths = [other.max_length for other in recipe.stages.values() if isinstance(other, ModelStage)]
    return max([ModelStage.max_length, *lengths])


def _training(recipe: Recipe, earlier: Graph, name: str) -> list[Training]:
    stage = recipe.stages[name]
    is_private = recipe.settings.privacy.is_on and name in recipe.spends()
    match stage:
        case GeneratorStage(method="prompt"):
            return []
        case Grpo() if isinstance(stage, ModelStage):  # A row grows to twice the longest example for a group.
            examples = _prompts(recipe, stage) * stage.updates_per_step
            return [Training(earlier.latest, stage.adapter, examples, 2 * stage.max_length)]
        case ModelStage():
            examples = stage.steps * stage.batch_size * (2 if isinstance(stage, DpoStage) else 1)
            return [Training(earlier.latest, stage.adapter, examples, stage.max_length, is_private)]
        case FeaturesStage(method="dpft") if is_private:
            examples = stage.steps * stage.batch_size
            return [Training(earlier.start, stage.lora, examples, stage.max_tokens, is_private)]
        case FidelityStage() if stage.max_tokens:
            examples = 2 * stage.learning.steps * stage.learning.batch_size
            return [
                Training(earlier.outside_model(stage.learner), _PROBE, examples, stage.max_tokens, runs=2)
            ]
        case EvaluateStage():
            runs, longest = 1 + len(stage.methods), _longest(recipe, stage)
            return [
                Training(
                    earlier.model(attack.model, earlier.start),
                    _PROBE,
                    runs * attack.steps * attack.batch_size,
                    longest,
                    runs=runs,
                )
                for attack in stage.attacks().values()
                if isinstance(attack, Adaptive)
            ]
    return []
