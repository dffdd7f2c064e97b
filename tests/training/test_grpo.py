import dataclasses

import datasets
import numpy as np
import pytest
import torch
import trl
from etils import epath

from anon_jax.inference.batching import Batching
from anon_jax.inference.language_model import Completion
from anon_jax.inference.local import LocalModel
from anon_jax.tokens.mixtures import Mixture
from anon_jax.tokens.packing import Example
from anon_jax.training import grpo, loop, losses, sft
from anon_jax.training.gradients import mean_gradient
from tests import support

PROMPTS = ["the user and the assistant live in", "a town"]
SIZE, MAX_TOKENS = 4, 10


def local(llama, **batching):
    pretrained = support.load(llama)
    return LocalModel(pretrained.model, pretrained.tokenizer, Batching(**batching))


def trl_trainer(llama, directory, settings, reward):
    config = trl.GRPOConfig(
        output_dir=str(directory),
        per_device_train_batch_size=len(PROMPTS) * SIZE,
        num_generations=SIZE,
        max_completion_length=MAX_TOKENS,
        loss_type="grpo" if settings.variant == "gspo" else settings.variant,
        importance_sampling_level="sequence" if settings.variant == "gspo" else "token",
        scale_rewards="none" if settings.variant == "dr_grpo" else "group",
        beta=settings.beta,
        use_bias_correction_kl=False,
        epsilon=settings.clip_low,
        epsilon_high=settings.clip_high,
        temperature=settings.temperature,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        report_to=[],
    )
    data = datasets.Dataset.from_dict({"prompt": PROMPTS})
    trainer = trl.GRPOTrainer(support.oracle(llama), reward, config, train_dataset=data)
    trainer.current_gradient_accumulation_steps = 1
    trainer.model.train()
    return trainer


@pytest.mark.parametrize("variant", losses.VARIANTS)
def test_loss_and_gradient_match_trl(llama, tmp_path, variant):
    """TRL makes the rollout and its own advantages. Our side shares prefixes and accumulates."""
    settings = grpo.Grpo(
        group_size=SIZE, max_new_tokens=MAX_TOKENS, variant=variant, beta=0.3, standardize=True
    )
    settings = dataclasses.replace(settings, clip_low=0.1, clip_high=0.15, temperature=0.8)
    rng = np.random.default_rng(0)
    rewards = rng.random(len(PROMPTS) * SIZE)
    trainer = trl_trainer(llama, tmp_path, settings, lambda completions, **_: rewards.tolist())
    batch = trainer._generate_and_score_completions([{"prompt": p} for p in PROMPTS for _ in range(SIZE)])

    # Uneven replies, a sampling policy far enough away to clip, and a reference that differs from the policy.
    policy = local(llama, row_length=32)
    reference = dataclasses.replace(policy, model=support.with_random_lora(policy.model, scale=0.03))
    merged = {
        support.hf_export.hf_name(k): torch.tensor(np.array(w))
        for k, w in reference.model.merged().weights.items()
    }
    their_reference = support.oracle(llama)
    their_reference.load_state_dict(merged)
    mask = batch["completion_mask"]
    mask *= torch.arange(mask.shape[1]) < torch.tensor(rng.integers(1, MAX_TOKENS + 1, (len(mask), 1)))
    old, anchor, replies = torch.zeros(mask.shape), torch.zeros(mask.shape), []
    for i, length in enumerate(mask.sum(1).tolist()):
        tokens = tuple(batch["completion_ids"][i, :length].tolist())
        example = Example(policy.tokenizer.encode(PROMPTS[i // SIZE]), tokens)
        drift = torch.tensor(rng.normal(rng.normal(0, 0.2), 0.1, length))
        with torch.no_grad():
            old[i, :length] = support.oracle_log_probs(trainer.model, example, 0.8) + drift
            anchor[i, :length] = support.oracle_log_probs(their_reference, example, 0.8)
        replies.append(Completion("", True, tokens, old[i, :length].numpy()))
    batch |= {"old_per_token_logps": old, "ref_per_token_logps": anchor, "num_items_in_batch": mask.sum()}
    expected = trainer._compute_loss(trainer.model, batch)
    expected.backward()

    advantages = grpo.advantages(grpo.Rewards(rewards[None], np.ones(1), {}), settings)
    np.testing.assert_allclose(advantages.ravel(), batch["advantages"], atol=1e-5)
    term = grpo.term(PROMPTS, replies, advantages, reference, settings)
    gradient, metrics = mean_gradient(policy.model, [term])
    assert len(term.microbatches) > 1 and 0 < metrics["clipped"] < 1 and metrics["kl"] > 1e-4
    assert metrics["loss"] == pytest.approx(expected.item(), abs=1e-5)
    support.assert_gradients_match(gradient, trainer.model)


class Task:
    """Rewards the share of even tokens, or gives every reply the same."""

    def __init__(self, constant=None):
        self.constant = constant

    def prompt(self, item):
        return item

    def token_limit(self, item):
        return 6

    def rewards(self, items, replies, seed):
        values = [self.constant or np.mean(np.array(reply.tokens) % 2 == 0) for reply in replies]
        return grpo.Rewards(np.array([values], np.float32), np.ones(1), {})


def first_step(policy, task, anchors=None, step=0, **changes):
    settings = grpo.Grpo(**{"batch_size": 2, "group_size": SIZE} | changes)
    batch = grpo.batches(Mixture([PROMPTS]), task, policy, settings, 0, anchors)(step, policy.model)
    gradient, metrics = mean_gradient(policy.model, batch.terms)
    return gradient, metrics | batch.metrics


def test_the_first_ratio_is_one_at_any_temperature(llama):
    _, metrics = first_step(local(llama), Task(), temperature=0.5, top_k=3, top_p=0.9)
    assert metrics["ratio"] == pytest.approx(1, abs=1e-5)
    assert metrics["kl"] == pytest.approx(0, abs=1e-7)


def test_equal_rewards_give_exactly_no_advantage_and_are_counted(llama):
    for value in np.random.default_rng(0).random(200, np.float32) * 1000:
        assert not losses.group_advantages(np.full((1, 7), value)).any()
    assert not losses.group_advantages(np.full((1, 7), 0.1)).any()
    gradient, metrics = first_step(local(llama), Task(constant=0.35), beta=0.0)
    assert metrics["equal_groups"] == 1
    assert not any(np.any(value) for value in gradient.values())


def test_standardizing_each_reward_lets_a_small_one_count():
    rewards = grpo.Rewards(np.array([[0, 0, 100, 100], [0.1, 0.3, 0.1, 0.3]]), np.array([1.0, 2.0]), {})
    each = grpo.advantages(rewards, grpo.Grpo(group_size=4, combine="each", standardize=True))
    np.testing.assert_allclose(each, np.array([[-3, 1, -1, 3]]) * 0.75**0.5, atol=2e-3)
    assert grpo.advantages(rewards, grpo.Grpo(group_size=4))[0, 1] < 0


@pytest.mark.parametrize("variant", ["grpo", "dr_grpo", "dapo"])
def test_a_cut_off_reply_leaves_both_the_sum_and_the_count(llama, variant):
    policy, settings = local(llama), grpo.Grpo(group_size=2, variant=variant, drop_cut_off=True, beta=0.0)
    done = [Completion("", True, tokens, np.full(len(tokens), -6.0)) for tokens in [(5, 6, 0), (7, 0)]]
    cut = Completion("", False, (8,) * 9, np.full(9, -6.0))

    def result(prompts, replies, advantages):
        term = grpo.term(prompts, replies, np.array(advantages), policy, settings)
        gradient, metrics = mean_gradient(policy.model, [term])
        return gradient | metrics

    expected = result(PROMPTS[:1], done, [1.0, -2.0])
    assert expected["loss"] != 0
    support.assert_trees_close(result(PROMPTS[:1] * 2, [cut, done[0], done[1], cut], [5, 1, -2, 5]), expected)
    assert not any(np.any(value) for value in result(PROMPTS[:1], [cut, cut], [1.0, -1.0]).values())


def test_the_anchor_adds_an_sft_loss_with_a_falling_weight(llama):
    policy, examples = local(llama), support.random_groups(0)[0][:2]
    anchor = {"steps": 5, "anchor_start": 2.0, "anchor_end": 0.4, "beta": 0.0}
    gradient, metrics = first_step(policy, Task(constant=1), Mixture([examples]), step=3, **anchor)
    expected, _ = mean_gradient(policy.model, [sft.term(examples, policy.model, policy.batching)])
    assert metrics["anchor_weight"] == pytest.approx(0.8)
    support.assert_trees_close(gradient, {name: 0.8 * value for name, value in expected.items()})


def test_grpo_raises_the_reward_and_resumes_exactly(llama, tmp_path):
    policy = local(llama)
    settings = grpo.Grpo(
        standardize=True,
        steps=20,
        batch_size=4,
        learning_rate=1e-2,
        beta=0.01,
        updates_per_step=2,
        checkpoint_every=7,
    )
    source = grpo.batches(Mixture([PROMPTS]), Task(), policy, settings, seed=0)

    def interrupted(step, model):
        if step == 16:
            raise KeyboardInterrupt
        return source(step, model)

    def train(batches, name):
        return loop.train(policy.model, batches, settings, epath.Path(tmp_path / name), updates_per_step=2)

    trained = train(source, "whole")
    assert source(0, trained).metrics["reward"] > source(0, policy.model).metrics["reward"] + 0.25
    with pytest.raises(KeyboardInterrupt):
        train(interrupted, "broken")
    support.assert_trees_close(train(source, "broken").weights, trained.weights, tolerance=0)
