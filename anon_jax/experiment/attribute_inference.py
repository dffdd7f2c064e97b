"""The task of attribute inference: attackers guess at each text's author, and judges rate its rewrites."""

import dataclasses
import functools
import hashlib
import logging
from collections.abc import Sequence
from typing import Any, ClassVar

from etils import epath

from anon_jax.anonymization import blind, evaluation, judge
from anon_jax.anonymization.attackers import attacks
from anon_jax.anonymization.attackers.likelihood import Probe, probes
from anon_jax.anonymization.attributes import Candidates
from anon_jax.anonymization.evaluation import Rewrites
from anon_jax.anonymization.methods.feedback import Feedback
from anon_jax.data.records import ATTRIBUTES, Record, unseen
from anon_jax.errors import require, require_choice
from anon_jax.experiment import loading, rewriting, sections
from anon_jax.experiment.benchmark import UTILITY, Benchmark, Resources, Source
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.inference import text_encoder
from anon_jax.inference.language_model import among, naming
from anon_jax.reports.table import Report

REFERENCE, DELETION = "reference", "deletion"
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class AttributeInference(Benchmark):
    data: tuple[str, ...] = ("builtin",)  # Data sets, files, or earlier stages that leave data.
    # Attackers. A model's name alone scores options.
    attackers: tuple[sections.AttackerSection, ...] = (sections.AttackerSection("smollm2-360m"),)
    judges: tuple[str, ...] = ()  # Models that rate the rewrites.
    encoder: str = text_encoder.DEFAULT  # For embedding similarity. Empty leaves that out.
    options: int = 4  # The answers that an attacker chooses between.
    attributes: tuple[str, ...] = ATTRIBUTES  # The ones to attack.
    pairs: str = "leaks"  # Ask about what a text is labelled as leaking, or about its author's whole profile.
    each_round: bool = True  # Also score an iterative method after each of its rounds.
    fit_limit: int = 100  # Training texts from each data set, for an adaptive attacker. 0 takes all.

    original: ClassVar[str] = "original"
    axes: ClassVar[tuple[str, str]] = ("rouge1", "attack_accuracy")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.data and self.attributes and self.attackers, "data, attributes and attackers need a value"
        )
        require(self.fit_limit >= 0, "fit_limit must be 0 or more")
        require(self.options > 1, "options must be at least 2")
        for name in (REFERENCE, DELETION):
            require(name not in self.methods, f"{name} names a row; write a folder as ./NAME")
        require_choice("kind of pairs", self.pairs, ["leaks", "profile"])
        for name in self.attributes:
            require_choice("attribute", name, ATTRIBUTES)
        self.attacks()

    def attacks(self) -> dict[str, attacks.Attack]:
        return {str(attacker): attacker.settings for attacker in self.attackers}

    def sources(self) -> tuple[str, ...]:
        return self.data

    def hidden(self) -> tuple[str, ...]:
        return self.attributes

    def select(self, load: Source) -> list[Record]:
        for source in self.data:
            found = any(map(self._asked, load(source, self.split)))
            require(found, f"{source} has no {self.split} text with a 'profile' to attack")
        return self._labelled(load, self.split, self.limit)

    def check_task(self, load: Source, models: ModelRegistry) -> None:
        if any(isinstance(attack, attacks.Adaptive) for attack in self.attacks().values()):
            require(self._training(load), "an adaptive attacker needs training texts by other authors")
        for attacker in self.attackers:
            attacker.require_no_typo(models.aliases)
        for settings in [*self.attacks().values(), *map(attacks.Options, self.judges)]:
            rewriting.check(settings, models)
        for attack in self.attacks().values():
            if not isinstance(attack, attacks.FreeForm):
                loading.require_local(models.locate(attack.model))
        if self.encoder:
            loading.encoder_shape(self.encoder)

    def controls(self, records: list[Record], rewrites: dict[str, Rewrites]) -> dict[str, Rewrites]:
        found: dict[str, Rewrites] = {}
        if all(record.rewrite for record in records):
            found[REFERENCE] = [record.rewrite for record in records]
        if self.methods and self.methods[-1] in rewrites:
            found[DELETION] = evaluation.random_deletion(records, rewrites[self.methods[-1]])
        return found

    def score(
        self, report: Report, records: list[Record], rewrites: dict[str, Rewrites], using: Resources
    ) -> None:
        load, models = using.load, using.models
        similarity = models.encoder(self.encoder).similarity if self.encoder else None
        quality = {name: evaluation.quality(records, texts, similarity) for name, texts in rewrites.items()}
        ratings = {
            critic: {name: _judged(records, texts, critic, models) for name, texts in rewrites.items()}
            for critic in self.judges
        }
        kept = evaluation.kept(ratings[self.judges[0]] if self.judges else quality)

        shown = {name: evaluation.shown(records, texts) for name, texts in rewrites.items()}
        pairs = self._pairs(records, load, self.split)
        seen = functools.cache(lambda: self._seen_in_training(using))

        def training(attacker: str, name: str) -> tuple[Sequence[tuple[str, Probe]], epath.Path]:
            examples = seen().get(name, [])
            digest = hashlib.sha256(ascii([attacker, examples]).encode()).hexdigest()
            return examples, using.folder / f"fit-{digest[:12]}"

        methods = [rewriting.named_method(name, models) for name in self.methods]
        guides = [models.locate(m.attacker or m.model) for m in methods if isinstance(m, Feedback)]
        for text, attack in self.attacks().items():
            if isinstance(attack, attacks.Adaptive):
                seen()  # The methods run on its training texts before it is loaded.
            models.keep_only(sections.models(attack))
            _log.info("attacking with %s", text or "the starting model")
            trial = attacks.AttackInput(records, pairs, shown, functools.partial(training, text))
            outcome = attack.measure(trial, models)
            group = f"Attacker: {text or models.locate(attack.model)}"
            if not isinstance(attack, attacks.FreeForm):
                group += f", up to {max(len(probe.options) for _, probe in pairs)} options"
            report.add(group, {}, using.warnings(attack.model, guides))
            evaluation.add_privacy(report, group, trial, outcome, kept, ordered=list(map(str, self.methods)))
            evaluation.add_privacy(report, f"{group}; hard leaks", trial, outcome, kept, evaluation.HARD)
        report.about["encoder"] = self.encoder
        report.add(UTILITY, quality)
        for critic, figures in ratings.items():
            report.add(f"Judge: {critic}", figures)

    def cases(self, using: Resources) -> list[blind.Case]:
        """Each text with its rewrites, for a blind reading."""
        require(self.methods, "name what to read, with --method or --model")
        load, models = using.load, using.models
        records = self.select(load)
        for name in self.methods:
            rewriting.check(rewriting.named_method(name, models), models)
        rewrites, _ = dataclasses.replace(self, each_round=False).rewrite(records, using)
        del rewrites[self.original], rewrites[DELETION]
        source = {(r.author, r.text): name for name in self.data for r in load(name, self.split)}
        cases = []
        for i, r in enumerate(records):
            versions = {name: texts[i] for name, texts in rewrites.items()}
            cases.append(blind.Case(source[r.author, r.text], r.author, dict(r.profile), r.text, versions))
        return cases

    def _seen_in_training(self, using: Resources) -> dict[str, list[tuple[str, Probe]]]:
        records = self._training(using.load)
        pairs = self._pairs(records, using.load, "train")
        rewrites, _ = self.rewrite(records, using, is_training=True)
        shown = {name: evaluation.shown(records, texts) for name, texts in rewrites.items()}
        return {name: [(texts[i], probe) for i, probe in pairs] for name, texts in shown.items()}

    def _training(self, load: Source) -> list[Record]:
        return unseen(self._labelled(load, "train", self.fit_limit), self.select(load))

    def _labelled(self, load: Source, split: str, limit: int) -> list[Record]:
        chosen: dict[tuple[str, str], Record] = {}
        for source in self.data:
            found = [record for record in load(source, split) if self._asked(record)]
            chosen |= {(record.author, record.text): record for record in found[: limit or None]}
        return list(chosen.values())

    def _pairs(self, records: list[Record], load: Source, split: str) -> list[tuple[int, Probe]]:
        answers = Candidates([record for source in self.data for record in load(source, split)])
        return [
            (i, p) for i, r in enumerate(records) for p in probes(r, self._asked(r), answers, self.options)
        ]

    def _asked(self, record: Record) -> list[str]:
        known = record.leaks if self.pairs == "leaks" else record.profile
        return [name for name in ATTRIBUTES if name in known and name in self.attributes]


def _judged(records: list[Record], texts: Rewrites, critic: str, models: ModelRegistry) -> dict[str, Any]:
    _log.info("judging with %s", critic)
    pairs = {i: (records[i].text, text) for i, text in enumerate(texts) if text is not None}
    models.keep_only([critic])
    model, style = models.model(critic), models.template(critic)
    with naming([record.origin for record in records]), among(list(pairs)):
        ratings = judge.rate(model, list(pairs.values()), style.reasoning, style.terse)
    return evaluation.judged(records, dict(zip(pairs, ratings, strict=True)))
