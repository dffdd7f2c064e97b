import dataclasses

import datasets
import numpy as np
import pytest
import torch
import trl

from anon_jax.inference import scorer
from anon_jax.inference.batching import Batching
from anon_jax.inference.local import LocalModel
from anon_jax.training import dpo
from anon_jax.training.gradients import mean_gradient
from tests import support

PAIRS = [dpo.Pair(*group) for group in support.random_groups(0, groups=5, size=2)]


@pytest.fixture(scope="module")
def models(llama):
    pretrained = support.load(llama)
    reference = support.with_random_lora(pretrained.model, scale=0.03)
    return pretrained.model, LocalModel(reference, pretrained.tokenizer, Batching(row_length=48))


def test_loss_and_gradient_match_trl(llama, models, tmp_path):
    policy, reference = models
    theirs = support.oracle(llama)
    merged = reference.model.merged().weights
    theirs.load_state_dict(
        {support.hf_export.hf_name(k): torch.tensor(np.array(w)) for k, w in merged.items()}
    )
    options = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": []}
    trainer = trl.DPOTrainer(
        support.oracle(llama),
        theirs,
        trl.DPOConfig(output_dir=str(tmp_path), beta=0.3, **options),
        train_dataset=datasets.Dataset.from_dict(
            {"prompt": ["a"], "chosen": [" town"], "rejected": [" sea"]}
        ),
    )
    rows = [
        {"prompt_ids": list(a.prompt), "chosen_ids": list(a.target), "rejected_ids": list(b.target)}
        for a, b, _ in PAIRS
    ]
    expected = trainer.compute_loss(trainer.model, trainer.data_collator(rows))
    expected.backward()

    term = dpo.term(PAIRS, 0.3, reference)
    gradient, metrics = mean_gradient(policy, [term])
    assert 1 < len(term.microbatches) < len(PAIRS) and abs(expected.item() - np.log(2)) > 1e-3
    assert metrics["loss"] == pytest.approx(expected.item(), abs=1e-5)
    support.assert_gradients_match(gradient, trainer.model)


def test_sft_weight_adds_each_chosen_replys_mean_loss_under_transformers(llama, models):
    policy, reference = models
    theirs = support.oracle(llama)
    expected = [
        theirs(
            torch.tensor([[*a.prompt, *a.target]]),
            labels=torch.tensor([[*[-100] * len(a.prompt), *a.target]]),
        ).loss.item()
        for a, _, _ in PAIRS
    ]
    plain, mixed = (
        mean_gradient(policy, [dpo.term(PAIRS, 0.3, reference, w)])[1]["loss"] for w in (0.0, 2.0)
    )
    assert mixed - plain == pytest.approx(2 * np.mean(expected), rel=1e-4)


def test_a_known_margin_takes_the_place_of_the_reference(models):
    policy, reference = models
    sums = [x.sum() for x in scorer.score(reference.model, [pair[:2] for pair in PAIRS], reference.batching)]
    known = [pair._replace(margin=a - b) for pair, a, b in zip(PAIRS, sums[::2], sums[1::2], strict=True)]
    _, ours = mean_gradient(policy, [dpo.term(known, 0.3, dataclasses.replace(reference, model=policy))])
    support.assert_trees_close(ours, mean_gradient(policy, [dpo.term(PAIRS, 0.3, reference)])[1])
