from etils import epath

from anon_jax.anonymization import adaptive
from anon_jax.anonymization.attacker import OptionAttacker, Probe, credit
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
    fitted = adaptive.fit(
        base, model, seen, Optimization(60, 4, 1e-2, checkpoint_every=60), epath.Path(tmp_path)
    )
    assert sum(map(credit, base.attack(unseen))) < sum(map(credit, fitted.attack(unseen))) == len(unseen)
