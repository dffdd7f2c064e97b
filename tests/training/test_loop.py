import dataclasses
import json
import os
import resource
import signal

import numpy as np
import pytest
import torch
from etils import epath

from anon_jax.errors import Preempted, UserError
from anon_jax.inference import scorer
from anon_jax.inference.batching import Batching
from anon_jax.inference.local import LocalModel
from anon_jax.models import devices
from anon_jax.models.architecture import Lora
from anon_jax.tokens.mixtures import Mixture
from anon_jax.tokens.packing import Example
from anon_jax.training import loop, sft
from anon_jax.training.gradients import mean_gradient
from anon_jax.training.metrics_writer import MetricsWriter
from anon_jax.training.optimizer import Optimization
from tests import support

EXAMPLES = [example for group in support.random_groups(0) for example in group]
SETTINGS = Optimization(steps=6, batch_size=5, learning_rate=1e-2, checkpoint_every=2, validate_every=3)


def train(model, directory, settings=SETTINGS, stop_at=None, examples=EXAMPLES):
    source = sft.batches(Mixture([examples]), settings.batch_size, Batching(32))

    def batches(step, model):
        if step == stop_at:
            raise KeyboardInterrupt
        return source(step, model)

    def validate(model):
        return loop.Validation({"score": 1.0}, [{"rewrite": "text"}])

    return loop.train(model, batches, settings, epath.Path(directory), validate=validate)


def column(path, name):
    return [json.loads(line)[name] for line in path.read_text().splitlines()]


@pytest.mark.parametrize("row_length", [16, 256])
def test_sft_matches_transformers_however_it_accumulates(llama, row_length):
    """Targets end in token 0, which is the end token and also what pads a row."""
    examples = [Example(prompt, (*target, 0)) for prompt, target in EXAMPLES]
    model, theirs = support.load(llama).model, support.oracle(llama)
    ids, labels = torch.zeros(len(examples), 32, dtype=int), torch.full((len(examples), 32), -100)
    for row, (prompt, target) in enumerate(examples):
        ids[row, : len(prompt + target)] = torch.tensor(prompt + target)
        labels[row, len(prompt) : len(prompt + target)] = torch.tensor(target)
    expected = theirs(ids, labels=labels).loss
    expected.backward()

    term = sft.term(examples, model, Batching(row_length))
    gradient, metrics = mean_gradient(model, [term])
    assert (len(term.microbatches) > 1) == (row_length == 16)
    assert metrics["loss"] == pytest.approx(expected.item(), abs=1e-5)
    support.assert_gradients_match(gradient, theirs)


@pytest.mark.parametrize(("dtype", "lora"), [("float32", Lora(8)), ("bfloat16", Lora(0))])
def test_a_model_whose_pad_is_its_eos_learns_to_stop(llama, tmp_path, dtype, lora):
    pretrained, chat = support.load(llama, dtype=dtype), [{"role": "user", "content": "where"}]
    tokenizer, start = pretrained.tokenizer, pretrained.model.with_lora(lora, seed=0)
    assert tokenizer.hf.pad_token_id == tokenizer.hf.eos_token_id
    example = Example(tokenizer.encode(chat), tokenizer.encode_reply(chat, "by the sea"))
    settings = Optimization(steps=40, batch_size=1, learning_rate=1e-2)
    model = train(start, tmp_path, settings, examples=[example])

    (reply,) = LocalModel(model, tokenizer).generate([chat], max_new_tokens=20)
    assert (reply.text, reply.finished) == ("by the sea", True)
    trainable, frozen = model.split()
    assert all(weight is start.weights[name] for name, weight in frozen.weights.items())
    assert {weight.dtype.name for weight in trainable.values()} == {"float32"}


@pytest.mark.parametrize(("shape", "tolerance"), [((1, 1, 1), 0), ((2, 2, 1), 1e-4)])
def test_resumed_equals_uninterrupted_on_any_mesh(llama, tmp_path, shape, tolerance):
    def fresh(on=None):
        return support.load(llama, on).model.with_lora(Lora(4), seed=0)

    expected = train(fresh(), tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(fresh(), tmp_path / "broken", stop_at=3)
    with (tmp_path / "broken/metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "lo')
    resumed = train(fresh(support.mesh(*shape)), tmp_path / "broken", stop_at=1)

    support.assert_trees_close(resumed.weights, expected.weights, tolerance)
    whole, broken = (column(tmp_path / name / "metrics.jsonl", "loss") for name in ("whole", "broken"))
    np.testing.assert_allclose(broken, whole, atol=tolerance)
    assert column(tmp_path / "broken/metrics.jsonl", "step") == [1, 2, 3, 4, 5, 6]
    assert column(tmp_path / "broken/samples.jsonl", "step") == [0, 3, 6]


def test_sigterm_in_a_validation_saves_its_step_and_the_resumed_run_repeats_it(llama, tmp_path):
    model, calls = support.load(llama).model.with_lora(Lora(4), seed=0), []

    def validate(model):
        calls.append(len(calls))
        if len(calls) == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        scorer.score(model, [EXAMPLES[:1]], Batching())
        return loop.Validation({"loss": 0.0}, [])

    batches = sft.batches(Mixture([EXAMPLES]), SETTINGS.batch_size, Batching())
    with pytest.raises(Preempted):
        loop.train(model, batches, SETTINGS, epath.Path(tmp_path), validate=validate)
    assert (tmp_path / "checkpoints/3").exists() and column(tmp_path / "validation.jsonl", "step") == [0]
    loop.train(model, batches, SETTINGS, epath.Path(tmp_path), validate=validate)
    assert column(tmp_path / "validation.jsonl", "step") == [0, 3, 6]


def test_a_full_disk_reaches_the_writer_of_metrics(tmp_path):
    writer, limits = MetricsWriter(epath.Path(tmp_path), 0), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            writer.scalars("metrics", 1, {f"m{i}": 0 for i in range(100)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_non_finite_loss_stops_the_run_and_is_not_saved(llama, tmp_path):
    model = support.load(llama).model
    model = model.update({"norm.weight": model.weights["norm.weight"] * np.nan})
    with pytest.raises(UserError, match="non-finite loss at step 1"):
        train(model, tmp_path, dataclasses.replace(SETTINGS, checkpoint_every=1))
    assert not list((tmp_path / "checkpoints").iterdir())


@pytest.mark.parametrize(("schedule", "late"), [("constant", 1), ("linear", 0.25), ("cosine", 0.1464)])
def test_schedules_warm_up_and_fall(schedule, late):
    rate = Optimization(steps=10, learning_rate=3.0, warmup=0.2, schedule=schedule).rate()
    np.testing.assert_allclose([rate(step) for step in (0, 1, 2, 8)], [1, 2, 3, 3 * late], atol=1e-3)


def test_the_log_holds_utilisation_and_the_profiler_leaves_a_trace(llama, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "peaks", lambda mesh: (2e12, 1.0))
    train(support.load(llama).model, tmp_path, dataclasses.replace(SETTINGS, profile_steps=2))
    tflops, share = (np.array(column(tmp_path / "metrics.jsonl", name)) for name in ("tflops", "utilization"))
    assert (tflops > 0).all() and share == pytest.approx(tflops / 2)
    assert len(list(tmp_path.glob("plugins/profile/*/*.xplane.pb"))) == 1
