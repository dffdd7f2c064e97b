"""What training stages have in common: their data settings, and the model that they take and leave."""

import dataclasses
import hashlib
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from anon_jax.anonymization.sft_examples import SftExample
from anon_jax.data.records import Record, unseen
from anon_jax.errors import require
from anon_jax.experiment import loading
from anon_jax.experiment.graph import Product
from anon_jax.experiment.run import Run
from anon_jax.inference.local import LocalModel
from anon_jax.models import hf_export
from anon_jax.models.architecture import Lora
from anon_jax.models.model import Model
from anon_jax.tokens.packing import Example
from anon_jax.training.optimizer import Optimization

T = TypeVar("T")
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class LoraChoice:
    """A key that is left as it is follows the adapter of the stage before, or else takes `Lora`'s default."""

    rank: int = -1  # 0 trains all weights. -1 follows the adapter of the stage before, or else is 16.
    alpha: float = 0.0  # 0 follows the adapter before, or else is 32.
    targets: tuple[str, ...] = ()  # Empty follows the adapter before, or else is all projections.

    def __post_init__(self) -> None:
        self.after(Lora())

    def after(self, previous: Lora) -> Lora:
        previous = previous if previous.rank else Lora()
        rank = previous.rank if self.rank == -1 else self.rank
        return Lora(rank, self.alpha or previous.alpha, self.targets or previous.targets)


@dataclasses.dataclass(frozen=True)
class ModelStage(Optimization):
    """It takes the run's latest model, and leaves another."""

    lora: LoraChoice = dataclasses.field(default_factory=LoraChoice)
    max_length: int = 1024  # Tokens in an example. An anonymizer's longer example is refused, never cut.

    @property
    def adapter(self) -> Lora:
        return self.lora.after(Lora())

    def summary(self, run: Run, name: str) -> str:
        return ""

    def policy(self, run: Run) -> LocalModel:
        """The latest model, ready to train."""
        latest = run.models.local_model(run.latest)
        model = latest.model.with_lora(self.adapter, run.settings.seed)
        if latest.model.spec.lora.rank and model.spec.lora != latest.model.spec.lora:
            _log.info(
                "this stage's lora differs from its model's, which is merged into a copy of the weights"
            )
        return dataclasses.replace(latest, model=model)

    def save(self, run: Run, name: str, model: Model, describe: Callable[[Path], None] | None = None) -> None:
        """As a PEFT adapter, or a whole model after full fine-tuning. `describe` saves how to prompt it."""
        previous, target = run.models.pretrained(run.latest), run.workdir.model_of(name)
        base = previous.base if previous.model.spec.lora == model.spec.lora else loading.canonical(run.latest)
        homes = tuple(f"{run.workdir.home(result).path}/" for result in run.results.values())
        if base.startswith(homes):  # So that the workdir, or its sweep, can move.
            base = os.path.relpath(base, target)
        statement = run.protection.statement(name)

        def finish(folder: Path) -> None:
            (describe or run.settings.anonymizer.save)(folder)
            if statement:
                statement.save(folder)

        hf_export.save(dataclasses.replace(previous, model=model.without_extras(), base=base), target, finish)


@dataclasses.dataclass(frozen=True)
class MixedData(Optimization):
    data: tuple[str, ...] = ("builtin",)  # Data set names, files, or teach stages.
    weights: tuple[float, ...] = ()  # One for each of `data`. Empty mixes them by size.
    validation_size: int = 32  # Held-out pieces.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.data, "data must name at least one data set or file")
        require(len(self.weights) in (0, len(self.data)), "give one weight for each of data, or none")
        weights = self.weights or (1,)
        require(min(weights) >= 0 and max(weights) > 0, "weights must be 0 or more, and not all 0")
        require(self.validation_size >= 0, "validation_size must be 0 or more")

    def check(self, run: Run, name: str) -> None:
        for source in self.known(run):
            require(run.records(source, "train"), f"{source} has no training rows")

    def known(self, run: Run) -> list[str]:
        """The sources that can be read before any stage has run."""
        return [source for source in self.data if source not in run.graph.producers(Product.MEMORY)]


@dataclasses.dataclass(frozen=True)
class TrainingStage(MixedData, ModelStage):
    """It trains an anonymizer. An example above `max_length` is refused, never cut."""

    def held_out(self, run: Run, source: str) -> list[Record]:
        return unseen(run.records(source, "validation"), run.records(source, "train"))

    def tokens(self, policy: LocalModel, sft_example: SftExample) -> int:
        return sum(map(len, _encoded(policy, sft_example)))

    def example(self, policy: LocalModel, sft_example: SftExample) -> Example:
        example = _encoded(policy, sft_example)
        self.require_fits(sft_example.origin, sum(map(len, example)), policy.model.spec.arch.context)
        return example

    def require_fits(self, origin: str, tokens: int, context: int) -> None:
        limit = f"max_length, {self.max_length}" if self.max_length <= context else f"the model's {context}"
        require(
            tokens <= min(self.max_length, context),
            f"{origin or 'training data'}: an example is too long: {tokens} tokens against {limit}",
        )


def with_adapters(stages: Mapping[str, T]) -> dict[str, T]:
    """Spells out each training stage's `lora`, in the order that they run."""
    previous, filled = Lora(), dict(stages)
    for name, stage in stages.items():
        if isinstance(stage, ModelStage):
            previous = stage.lora.after(previous)
            filled[name] = dataclasses.replace(stage, lora=LoraChoice(**vars(previous)))
    return filled


def _encoded(policy: LocalModel, sft_example: SftExample) -> Example:
    reply = policy.tokenizer.encode_reply(sft_example.prompt, sft_example.reply)
    return Example(
        policy.tokenizer.encode(sft_example.prompt), reply[:1] if sft_example.is_opening else reply
    )


def fingerprint(examples: Any) -> str:
    return hashlib.sha256(ascii(examples).encode()).hexdigest()


def interleave(lists: list[list[T]], count: int) -> list[T]:
    """Up to `count` items, taken from each list in turn."""
    return [found[i] for i in range(count) for found in lists if i < len(found)][:count]
