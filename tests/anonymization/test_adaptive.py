import types

import numpy as np
import pytest
from etils import epath

from anon_jax.anonymization.attackers import attacks, fine_tuned
from anon_jax.anonymization.attackers.likelihood import NO_TEXT, OptionAttacker, Probe, credit
from anon_jax.inference.local import LocalModel
from anon_jax.training.optimizer import Optimization
from tests import support


def test_it_learns_an_anonymizers_code_words(llama, tmp_path):
    pretrained, codes = support.load(llama), {"sea": ("Oslo", "Lima"), "town": ("Lima", "Oslo")}
    model = LocalModel(pretrained.model, pretrained.tokenizer)
    seen, unseen = (
        [
            (f"{opening} {code}", Probe("location", options))
            for opening in openings
            for code, options in codes.items()
        ]
        for openings in (["the", "a small", "in a", "by the"], ["and the", "a"])
    )
    base = OptionAttacker(model)
    fitted = fine_tuned.fit(
        base, model, seen, Optimization(60, 4, 1e-2, checkpoint_every=60), epath.Path(tmp_path)
    )
    assert sum(map(credit, base.attack(unseen))) < sum(map(credit, fitted.attack(unseen))) == len(unseen)


@pytest.fixture
def outcome(monkeypatch):
    """The fit to the originals is always right, and the other always wrong. With no text, it knows places."""

    def fit(base, model, seen, settings, name):
        def is_right(text, probe):
            return probe.attribute == "location" if text == NO_TEXT else name == "original"

        return types.SimpleNamespace(
            attack=lambda asked: [np.array([1, 0] if is_right(*question) else [0, 1]) for question in asked]
        )

    monkeypatch.setattr(fine_tuned, "fit", fit)
    monkeypatch.setattr(OptionAttacker, "prior", lambda self, asked: [np.zeros(2) for _ in asked])
    pairs = list(enumerate(Probe(name, ("x", "y")) for name in ("location", "location", "birthplace")))
    shown = {"original": ["a", "b", "c"], "method": ["a", "edited", "c"]}
    trial = attacks.AttackInput([], pairs, shown, lambda name: ([("d", pairs[0][1])], name))
    return attacks.Adaptive().measure(trial, types.SimpleNamespace(model=lambda name: LocalModel(None, None)))


def test_a_worse_fit_does_not_make_unchanged_texts_look_safer(outcome):
    assert outcome.methods["method"]["accuracy"].tolist() == [1, 0, 1]


def test_no_attribute_gets_a_chance_below_guessing(outcome):
    assert outcome.chance.tolist() == [1, 1, 0.5]
