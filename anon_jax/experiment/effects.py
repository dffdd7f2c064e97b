"""Which keys have no effect in a recipe, and why. To override one is a mistake."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from anon_jax.anonymization.attackers import attacks
from anon_jax.errors import UserError
from anon_jax.experiment import graph, sections
from anon_jax.experiment.settings import Settings
from anon_jax.experiment.stages import ANONYMIZATION, SYNTHESIS, Stage
from anon_jax.experiment.stages.actg_arl.features import FeaturesStage
from anon_jax.experiment.stages.actg_arl.generator import GeneratorStage
from anon_jax.experiment.stages.anonymization import reward
from anon_jax.experiment.stages.anonymization.classifier import ClassifierStage
from anon_jax.experiment.stages.anonymization.evaluate import EvaluateStage
from anon_jax.experiment.stages.anonymization.grpo import GrpoStage
from anon_jax.experiment.stages.anonymization.search import SearchStage
from anon_jax.experiment.stages.anonymization.sft import SftStage
from anon_jax.experiment.stages.anonymization.teach import TeachStage
from anon_jax.experiment.stages.export import ExportStage
from anon_jax.experiment.stages.private import PrivateTraining
from anon_jax.experiment.stages.training import ModelStage
from anon_jax.inference.remote import is_server
from anon_jax.training.grpo import Grpo
from anon_jax.training.optimizer import Optimization

Unused = Iterator[tuple[Iterable[str], str]]  # Keys or sections, and the reason.

_OPTIMIZER = tuple(field.name for field in dataclasses.fields(Optimization))
_DP_SGD = ("share", "noise_multiplier", "clipping")
_VALIDATION = ("validation_size", "samples")


def why_unused(key: str, settings: Settings, stages: Mapping[str, Stage]) -> str:
    """Empty if the key has an effect."""
    section, _, rest = key.partition(".")
    if section in stages:
        found = _in_stage(stages[section], settings)
    elif hasattr(settings, section):
        found, rest = _at_top_level(settings, stages), key
    else:
        return f"{section} is not in stages"
    return next((why for keys, why in found if any(f"{rest}.".startswith(f"{k}.") for k in keys)), "")


def _at_top_level(settings: Settings, stages: Mapping[str, Stage]) -> Unused:
    kinds = {type(stage) for stage in stages.values()}
    if kinds.isdisjoint(ANONYMIZATION.values()):
        yield ["anonymizer"], "no stage trains or runs an anonymizer"
    if kinds.isdisjoint(SYNTHESIS.values()):
        yield ["corpus"], "no stage is for synthetic text"
    if not settings.privacy.is_on:  # A ledger still notes the run, and a starting model may bring a claim.
        unused = ["size", "delta", "data", "cap"]
        if kinds.isdisjoint(SYNTHESIS.values()):
            unused += ["user_column", "seeded"]
        yield [f"privacy.{key}" for key in unused], "privacy.epsilon is inf"
    yield from _in_models(settings, stages)


def _in_models(settings: Settings, stages: Mapping[str, Stage]) -> Unused:
    try:
        loads = [load for _, node in graph.fold(settings, stages).nodes for load in node.loads]
    except UserError:  # The run is refused for that, and says why.
        return
    kinds = {load.kind for load in loads}
    if graph.Kind.PLUGIN in kinds:  # It may ask for any model.
        return
    if graph.Kind.LANGUAGE_MODEL not in kinds:
        # A private workdir is tied to its starting model, even before a stage loads that.
        unused = (
            ["model.dtype", "model.remat", "model.attention", "model.int8"]
            if settings.privacy.is_on
            else ["model"]
        )
        yield unused, "no stage loads a language model"
    if not any(is_server(load.name) for load in loads):
        yield ["remote"], "no stage uses a model on a server"


def _in_stage(stage: Any, settings: Settings) -> Unused:
    if isinstance(stage, Optimization):
        yield from _in_training(stage, settings)
    if isinstance(stage, Grpo) and stage.algorithm == "ppo":
        yield ["variant", "standardize", "combine"], "the algorithm is ppo"
    elif isinstance(stage, Grpo):
        yield ["ppo"], "the algorithm is grpo"
        if stage.variant == "dr_grpo":
            yield ["standardize"], "dr_grpo never standardizes"
        if stage.variant == "dr_grpo" or not stage.standardize:
            yield ["combine"], "nothing is standardized"
    if isinstance(stage, GrpoStage):
        yield from _in_reward(stage, settings)
    if isinstance(stage, TeachStage) and not _takes_default_model(stage.method):
        yield ["model"], "the method names its own models, or needs none"
    if isinstance(stage, SearchStage) and stage.optimizer == "mipro":
        yield ["patience", "min_gain", "proposals"], "the optimizer is mipro"
    if isinstance(stage, EvaluateStage):
        kinds = {type(attacker.settings) for attacker in stage.attackers}
        if kinds <= {attacks.Options, attacks.FreeForm}:
            yield ["fit_limit"], "no attacker is fitted"
        if kinds == {attacks.FreeForm}:
            yield ["options"], "no attacker scores options"
    if isinstance(stage, ExportStage):
        if not stage.prompts:
            yield ["point"], "prompts is empty"
        if stage.adapter:
            yield ["shard_gb"], "an adapter is one file"


def _takes_default_model(method: sections.MethodSection) -> bool:
    return not method or method.is_plugin or "" in sections.models(method.settings)


def _in_training(stage: Optimization, settings: Settings) -> Unused:
    if isinstance(stage, FeaturesStage) and stage.method != "dpft":
        yield [*_OPTIMIZER, "lora", "clipping", "max_tokens"], f"the method {stage.method} trains no model"
    if isinstance(stage, GeneratorStage) and stage.method != "dpft":
        yield [*_OPTIMIZER, *_DP_SGD], "the method prompt trains nothing"
    if isinstance(stage, PrivateTraining) and not settings.privacy.is_on:
        yield _DP_SGD, "privacy.epsilon is inf"
    elif isinstance(stage, SftStage) and stage.is_private(settings):
        yield ["validate_every", *_VALIDATION], "a private stage does not validate"
    elif isinstance(stage, SftStage):
        yield _DP_SGD, "the stage does not read privacy.data"
    if isinstance(stage, ClassifierStage) and stage.start:
        yield ["encoder", "rank", "alpha"], "start brings its own"
    if isinstance(stage, ModelStage) and not stage.adapter.rank:
        yield ["lora.alpha", "lora.targets"], "lora.rank is 0"
    if not isinstance(stage, SftStage | GrpoStage | ClassifierStage):
        yield ["validate_every", *_VALIDATION], "this kind of stage does not validate"
    elif not stage.validate_every:
        yield _VALIDATION, "validate_every is 0"


def _in_reward(stage: GrpoStage, settings: Settings) -> Unused:
    terms = stage.terms_in_use()
    unused = {key for keys in reward.SHARED.values() for key in keys}
    unused -= {key for term in terms for key in reward.shared_keys(term)}
    if settings.anonymizer.method != "rewrite":
        unused.discard("critic")
    if stage.reward.utility_floor:
        unused.discard("utility_metrics")
    yield [f"reward.{key}" for key in unused], "no term of the reward takes it"
    if not (stage.reward.task or any(t.is_plugin or hasattr(t.settings, "needs_labels") for t in terms)):
        yield ["attributes"], "no term of the reward reads labels; see anonymizer.attributes"
