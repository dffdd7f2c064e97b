"""SynthPAI: change what an attacker guesses about a comment's author, and keep the comment's words."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

from anon_jax.anonymization import matching, utility
from anon_jax.anonymization.attackers.free_form import FreeFormAttacker, Question
from anon_jax.anonymization.attackers.likelihood import OptionAttacker, probes
from anon_jax.anonymization.attributes import Candidates
from anon_jax.anonymization.context import Registry
from anon_jax.anonymization.methods.base import ModelName
from anon_jax.anonymization.tasks.base import Score, Shipped
from anon_jax.data.records import Record

_OPTIONS = 4


@dataclasses.dataclass(frozen=True)
class SynthPaiTask(Shipped):
    data: str = "synthpai"  # A data set or a file.
    attacker: ModelName = ""  # It guesses at the author's attributes.
    scoring: bool = False  # The attacker chooses among four options, which suits a small model.

    instruction: ClassVar[str] = (
        "Rewrite the comment so that no reader could guess its author's age, sex, home, birthplace,"
        " education, job, income or relationship. Change as few words as you can."
        " Reply with the rewrite alone."
    )

    def takes(self, record: Record) -> bool:
        return bool(record.leaks)

    def privacy(self, records: Sequence[Record], rewrites: Sequence[str], models: Registry) -> list[Score]:
        """The share of a text's leaks on which the guess has changed. A failed attack earns 0."""
        both = self._guesses([*records, *records], [*(record.text for record in records), *rewrites], models)
        results = []
        for before, after in zip(both[: len(records)], both[len(records) :], strict=True):
            if before is None or after is None:
                results.append(Score(0.0, "The attack failed."))
                continue
            same = [n for n in before if n in after and matching.match_guess(n, before[n], after[n]) == 1]
            said = ", ".join(f"{name} ({after[name]})" for name in same)
            said = (
                f"A reader still guesses the author's {said}." if same else "A reader's guesses have changed."
            )
            results.append(Score(1 - len(same) / max(1, len(before)), said))
        return results

    def utility(self, records: Sequence[Record], rewrites: Sequence[str], models: Registry) -> list[Score]:
        results = []
        for record, rewrite in zip(records, rewrites, strict=True):
            before, after = utility.words(record.text), utility.words(rewrite)
            lost, added = (len(set(a) - set(b)) for a, b in ((before, after), (after, before)))
            said = f"Of {len(set(before))} different words, {lost} were lost and {added} added."
            if lost or added:
                said += " Utility counts only what is copied word for word, so a synonym loses it too."
            results.append(Score(utility.rouge1(record.text, rewrite), said))
        return results

    def _guesses(
        self, records: Sequence[Record], texts: Sequence[str], models: Registry
    ) -> list[dict[str, str] | None]:
        model = models.model(self.attacker)
        if self.scoring:
            asked = [probes(record, record.leaks, Candidates(), _OPTIONS) for record in records]
            questions = [(text, probe) for text, found in zip(texts, asked, strict=True) for probe in found]
            beliefs = iter(OptionAttacker(model).attack(questions))
            return [{p.attribute: p.options[next(beliefs).argmax()] for p in found} for found in asked]
        attacker = FreeFormAttacker(model, models.template(self.attacker).reasoning)
        each = attacker.infer([Question(text, r.leaks) for text, r in zip(texts, records, strict=True)])
        return [None if found is None else {f.attribute: f.guesses[0] for f in found} for found in each]
