"""Runs anonymizers over labelled data and scores them. The `evaluate` command and stage are both this."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from typing import Any

from anon_jax.anonymization import evaluation
from anon_jax.anonymization.attacker import OptionAttacker, probes
from anon_jax.anonymization.attributes import Candidates
from anon_jax.anonymization.rewriter import Rewrite
from anon_jax.data.records import ATTRIBUTES, SPLITS, Record
from anon_jax.errors import require, require_choice
from anon_jax.experiment import loading
from anon_jax.inference import text_encoder
from anon_jax.inference.language_model import naming

FORMAT = 1
_log = logging.getLogger(__name__)

Method = Callable[[list[str]], list[Rewrite]]
Source = Callable[[str, str], list[Record]]  # A data set's name and a split.


@dataclasses.dataclass(frozen=True)
class Benchmark:
    data: tuple[str, ...] = ("builtin",)
    split: str = "test"
    limit: int = 0  # Texts from each data set. 0 takes all.
    attacker: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    encoder: str = text_encoder.DEFAULT  # For embedding similarity. Empty leaves that out.
    options: int = 4
    attributes: tuple[str, ...] = ATTRIBUTES
    pairs: str = "leaks"  # Ask about what a text is labelled as leaking, or about its author's whole profile.

    def __post_init__(self) -> None:
        require(self.data and self.attributes, "data and attributes must not be empty")
        require(self.limit >= 0, "limit must be 0 or more")
        require(self.options > 1, "options must be at least 2")
        require_choice("split", self.split, SPLITS)
        require_choice("kind of pairs", self.pairs, ["leaks", "profile"])
        for name in self.attributes:
            require_choice("attribute", name, ATTRIBUTES)

    def check_models(self) -> None:
        if self.attacker:
            loading.examine(self.attacker)
        if self.encoder:
            loading.encoder_shape(self.encoder)

    def select(self, load: Source) -> list[Record]:
        chosen: dict[tuple[str, str], Record] = {}
        for source in self.data:
            found = [record for record in load(source, self.split) if self._asked(record)]
            require(found, f"{source} has no {self.split} text with a 'profile' to attack")
            chosen |= {(record.author, record.text): record for record in found[: self.limit or None]}
        return list(chosen.values())

    def measure(
        self, load: Source, methods: Mapping[str, Method], loader: loading.Loader
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The report, and each text beside its rewrites."""
        records = self.select(load)
        texts = [record.text for record in records]
        rewrites: dict[str, evaluation.Rewrites] = {}
        for name, method in methods.items():
            _log.info("rewriting %d texts with %s", len(texts), name)
            with naming([record.origin for record in records]):
                rewrites[name] = [None if r.status == "withheld" else r.text for r in method(texts)]
        control = evaluation.random_deletion(records, rewrites[list(methods)[-1]]) if methods else None
        if all(record.rewrite for record in records):
            rewrites["reference"] = [record.rewrite for record in records]
        if control:
            rewrites["deletion"] = control

        _log.info("attacking with %s", self.attacker)
        answers = Candidates([record for source in self.data for record in load(source, self.split)])
        asked = [probes(record, self._asked(record), answers, self.options) for record in records]
        attacker = OptionAttacker(loader.language_model(self.attacker))
        report = {"format": FORMAT, "data": list(self.data), "split": self.split, "attacker": self.attacker}
        similarity = loader.encoder(self.encoder).similarity if self.encoder else None
        report |= {"encoder": self.encoder} | evaluation.evaluate(
            records, asked, rewrites, attacker, similarity
        )
        rows = [
            {"text": record.text, "leaks": record.leaks, "rewrites": {k: v[i] for k, v in rewrites.items()}}
            for i, record in enumerate(records)
        ]
        return report, rows

    def _asked(self, record: Record) -> list[str]:
        known = record.leaks if self.pairs == "leaks" else record.profile
        return [name for name in ATTRIBUTES if name in known and name in self.attributes]
