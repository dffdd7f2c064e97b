"""The adaptive attacker: option scoring, fitted to one anonymizer's outputs on training authors.

With s = log p(answer | text) - log p_base(answer | no text), as in `likelihood`, it lowers
-log sigmoid(s(truth) - s(wrong)). That is the DPO loss, with the no-text prior as its reference.
"""

import dataclasses
from collections.abc import Sequence

from etils import epath

from anon_jax.anonymization.attackers import likelihood
from anon_jax.anonymization.attackers.likelihood import OptionAttacker, Probe
from anon_jax.inference.local import LocalModel
from anon_jax.models.architecture import Lora
from anon_jax.tokens.mixtures import Mixture
from anon_jax.tokens.packing import Example
from anon_jax.training.optimizer import Optimization


def fit(
    base: OptionAttacker,
    model: LocalModel,
    seen: Sequence[tuple[str, Probe]],
    settings: Optimization,
    directory: epath.Path,
) -> OptionAttacker:
    """`base` scores with `model`. Before the first step the result equals it."""
    from anon_jax.training import dpo, loop  # They take seconds to import, which `anonymize` must not pay.

    groups = []
    for (text, probe), prior in zip(seen, base.prior([probe for _, probe in seen]), strict=True):
        asked = likelihood.prompt(text, probe.attribute)
        ids = model.tokenizer.encode(asked)
        truth, *wrong = (
            Example(ids, model.tokenizer.encode_continuation(asked, f" {o}")) for o in probe.options
        )
        groups.append(
            [dpo.Pair(truth, other, prior[0] - p) for other, p in zip(wrong, prior[1:], strict=True)]
        )
    batches = dpo.batches(Mixture([groups]), settings.batch_size, 1.0, model)
    fitted = loop.train(model.model.with_lora(Lora(8, 16.0), 0), batches, settings, directory)
    return OptionAttacker(dataclasses.replace(model, model=fitted), prior_of=base)
