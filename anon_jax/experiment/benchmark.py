"""Methods x attackers x judges on labelled data. The `evaluate` command and stage are both this."""

import dataclasses
import functools
import hashlib
import logging
from collections.abc import Callable, Sequence
from typing import Any

from etils import epath

from anon_jax.anonymization import blind, evaluation, judge, utility
from anon_jax.anonymization.attackers import attacks
from anon_jax.anonymization.attackers.likelihood import Probe, probes
from anon_jax.anonymization.attributes import Candidates
from anon_jax.anonymization.evaluation import Rewrites
from anon_jax.anonymization.methods import stored
from anon_jax.anonymization.methods.base import Trajectory
from anon_jax.anonymization.methods.feedback import Feedback
from anon_jax.data.records import ATTRIBUTES, SPLITS, Record, unseen
from anon_jax.errors import require, require_choice
from anon_jax.experiment import loading, specs
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.inference import text_encoder
from anon_jax.inference.language_model import among, naming

FORMAT = 1
ORIGINAL, REFERENCE, DELETION = CONTROLS = ("original", "reference", "deletion")
_log = logging.getLogger(__name__)

Source = Callable[[str, str], list[Record]]  # A data set's name and a split.


@dataclasses.dataclass(frozen=True)
class Benchmark:
    data: tuple[str, ...] = ("builtin",)
    split: str = "test"
    limit: int = 0  # Texts from each data set. 0 takes all.
    methods: tuple[str, ...] = ()  # See `specs`.
    attackers: tuple[str, ...] = ("smollm2-360m",)  # Likewise. A model's name means option scoring.
    judges: tuple[str, ...] = ()  # Models.
    encoder: str = text_encoder.DEFAULT  # For embedding similarity. Empty leaves that out.
    options: int = 4
    attributes: tuple[str, ...] = ATTRIBUTES
    pairs: str = "leaks"  # Ask about what a text is labelled as leaking, or about its author's whole profile.
    each_round: bool = True  # Also score an iterative method after each of its rounds.
    fit_limit: int = 100  # Training texts from each data set, for an adaptive attacker. 0 takes all.

    def __post_init__(self) -> None:
        require(
            self.data and self.attributes and self.attackers, "data, attributes and attackers need a value"
        )
        require(min(self.limit, self.fit_limit) >= 0, "limit and fit_limit must be 0 or more")
        require(self.options > 1, "options must be at least 2")
        require(
            not {*CONTROLS} & {*self.methods}, f"{', '.join(CONTROLS)} name rows; write a folder as ./NAME"
        )
        require_choice("split", self.split, SPLITS)
        require_choice("kind of pairs", self.pairs, ["leaks", "profile"])
        for name in self.attributes:
            require_choice("attribute", name, ATTRIBUTES)
        self.attacks()

    def attacks(self) -> dict[str, attacks.Attack]:
        return {t: specs.parse(t, "attacker", attacks.ATTACKS) or attacks.Options(t) for t in self.attackers}

    def refuse_faults(self, load: Source, registry: ModelRegistry) -> None:
        """Bad data is refused before any model is downloaded."""
        self.select(load)
        if any(isinstance(attack, attacks.Adaptive) for attack in self.attacks().values()):
            require(self._training(load), "an adaptive attacker needs training texts by other authors")
        for settings in [
            *map(registry.method, self.methods),
            *self.attacks().values(),
            *map(attacks.Options, self.judges),
        ]:
            registry.check(settings)
        for attack in self.attacks().values():
            if not isinstance(attack, attacks.FreeForm):
                loading.require_local(registry.locate(attack.model))
        if self.encoder:
            loading.encoder_shape(self.encoder)

    def select(self, load: Source) -> list[Record]:
        for source in self.data:
            found = any(map(self._asked, load(source, self.split)))
            require(found, f"{source} has no {self.split} text with a 'profile' to attack")
        return self._labelled(load, self.split, self.limit)

    def measure(
        self, load: Source, registry: ModelRegistry, folder: epath.Path, rewarded: Sequence[str] = ()
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The report, and each text beside its rewrites. Adaptive attackers are fitted under `folder`."""
        records = self.select(load)
        rewrites, about = self._rewrite(records, registry)
        similarity = registry.loader.encoder(self.encoder).similarity if self.encoder else None
        rows: dict[str, dict[str, Any]] = {
            name: about.get(name, {}) | evaluation.quality(records, texts, similarity) | {"judges": {}}
            for name, texts in rewrites.items()
        }
        for critic in self.judges:
            _log.info("judging with %s", critic)
            for name, texts in rewrites.items():
                rows[name]["judges"][critic] = _judged(records, texts, critic, registry)

        shown = {name: evaluation.shown(records, texts) for name, texts in rewrites.items()}
        pairs, results = self._pairs(records, load, self.split), {}
        seen = functools.cache(lambda: self._seen_in_training(load, registry))

        def training(attacker: str, name: str) -> tuple[Sequence[tuple[str, Probe]], epath.Path]:
            examples = seen().get(name, [])
            return (
                examples,
                folder / f"fit-{hashlib.sha256(ascii([attacker, examples]).encode()).hexdigest()[:12]}",
            )

        for text, attack in self.attacks().items():
            _log.info("attacking with %s", text or "the starting model")
            trial = attacks.Trial(records, pairs, shown, functools.partial(training, text))
            outcome = attack.measure(trial, registry.kit(self.attributes))
            splits = {"main": evaluation.privacy(trial, outcome)}
            splits["hard"] = evaluation.privacy(trial, outcome, evaluation.HARD)
            for section in filter(None, splits.values()):
                self._add_overall(section, rows)
            options = 0 if isinstance(attack, attacks.FreeForm) else max(len(p.options) for _, p in pairs)
            model = registry.locate(attack.model)
            is_insider = loading.canonical(model) in map(
                loading.canonical, [*rewarded, *self._guides(registry)]
            )
            results[text] = {"model": model, "options": options, "is_insider": is_insider} | splits

        report = {"format": FORMAT, "data": list(self.data), "split": self.split, "encoder": self.encoder}
        report |= {
            "texts": len(records),
            "authors": len({record.author for record in records if record.author}),
        }
        report |= {
            "models": list(self.methods),
            "judges": list(self.judges),
            "methods": rows,
            "attackers": results,
        }
        return report, [
            {
                "text": record.text,
                "leaks": record.leaks,
                "rewrites": {k: v[i] for k, v in rewrites.items() if k != ORIGINAL},
            }
            for i, record in enumerate(records)
        ]

    def cases(self, load: Source, registry: ModelRegistry) -> list[blind.Case]:
        """Each text with its rewrites, for a blind reading."""
        require(self.methods, "name what to read, with --method or --model")
        records = self.select(load)
        for name in self.methods:
            registry.check(registry.method(name))
        rewrites, _ = dataclasses.replace(self, each_round=False)._rewrite(records, registry)
        names = [name for name in rewrites if name not in (ORIGINAL, DELETION)]
        source = {(r.author, r.text): name for name in self.data for r in load(name, self.split)}
        return [
            blind.Case(
                source[r.author, r.text],
                r.author,
                dict(r.profile),
                r.text,
                {n: rewrites[n][i] for n in names},
            )
            for i, r in enumerate(records)
        ]

    def _rewrite(
        self, records: list[Record], registry: ModelRegistry, is_training: bool = False
    ) -> tuple[dict[str, Rewrites], dict[str, dict[str, Any]]]:
        """Each row's texts, and what else is known of it."""
        rewrites: dict[str, Rewrites] = {ORIGINAL: [record.text for record in records]}
        about: dict[str, dict[str, Any]] = {}
        for name in self.methods:
            _log.info("rewriting %d texts with %s", len(records), name)
            done, cost, _ = registry.run(registry.method(name), records, self.attributes)
            if absent := sum(t.reason == stored.ABSENT for t in done):
                require(is_training, f"{name}: {absent} of the {len(records)} texts are not in that file")
                continue
            most = max(len(t.rounds) for t in done) - 1 if self.each_round and not is_training else 0
            for count in range(1, most):
                rewrites[row := f"{name}, round {count}"] = _released(done, count)
                about[row] = {"round": count, "of": name}
            rewrites[name] = _released(done)
            about[name] = {"tokens": {k: v / len(records) for k, v in dataclasses.asdict(cost).items()}}
        if all(record.rewrite for record in records):
            rewrites[REFERENCE] = [record.rewrite for record in records]
        if self.methods and self.methods[-1] in rewrites:
            rewrites[DELETION] = evaluation.random_deletion(records, rewrites[self.methods[-1]])
        return rewrites, about

    def _seen_in_training(self, load: Source, registry: ModelRegistry) -> dict[str, list[tuple[str, Probe]]]:
        records = self._training(load)
        pairs = self._pairs(records, load, "train")
        rewrites, _ = self._rewrite(records, registry, is_training=True)
        shown = {name: evaluation.shown(records, texts) for name, texts in rewrites.items()}
        return {name: [(texts[i], probe) for i, probe in pairs] for name, texts in shown.items()}

    def _add_overall(self, section: dict[str, Any], rows: dict[str, dict[str, Any]]) -> None:
        """Utility is the first judge's score, or without one the mean word overlap."""

        def kept(name: str) -> float:
            row = rows[name]
            parts = (
                [row["judges"][self.judges[0]]["score"]] if self.judges else [row[m] for m in utility.METRICS]
            )
            return sum(part["value"] for part in parts) / len(parts) if all(parts) else 0.0

        before = section["methods"][ORIGINAL]["accuracy"]["value"], kept(ORIGINAL)
        for name, row in section["methods"].items():
            is_defined = all(before) and kept(name)
            row["overall"] = (
                evaluation.overall(row["accuracy"]["value"], before[0], kept(name), before[1])
                if is_defined
                else None
            )

    def _guides(self, registry: ModelRegistry) -> list[str]:
        """The models whose attacks steer a method."""
        methods: list[Any] = [registry.method(name) for name in self.methods]
        return [registry.locate(m.attacker or m.model) for m in methods if isinstance(m, Feedback)]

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


def _released(done: Sequence[Trajectory], rounds: int | None = None) -> Rewrites:
    return [None if t.reason else t.after(rounds).text for t in done]


def _judged(records: list[Record], texts: Rewrites, critic: str, registry: ModelRegistry) -> dict[str, Any]:
    pairs = {i: (records[i].text, text) for i, text in enumerate(texts) if text is not None}
    model = registry.loader.any_model(registry.locate(critic))
    with naming([record.origin for record in records]), among(list(pairs)):
        ratings = dict(
            zip(
                pairs,
                judge.rate(model, list(pairs.values()), registry.template(critic).reasoning),
                strict=True,
            )
        )
    return evaluation.judged([ratings.get(i) for i in range(len(texts))], texts)
