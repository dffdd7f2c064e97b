import dataclasses
import re
import shutil

import jax
import numpy as np
import pytest

import anon_jax
from anon_jax.errors import UserError
from anon_jax.experiment import config, graph
from anon_jax.experiment.run import Run
from anon_jax.experiment.workdir import Workdir
from anon_jax.inference import resharding, scorer
from anon_jax.inference.batching import Batching
from anon_jax.inference.sampling import Sampling
from anon_jax.models import experts, families, hf_import, tiny
from anon_jax.models.architecture import NO_LORA, Lora
from anon_jax.models.model import Model
from anon_jax.models.quantization import SCALE, quantize, to_float32
from anon_jax.models.sharding import MeshShape, shard_batch
from anon_jax.models.spec import Spec
from anon_jax.tokens import packing
from anon_jax.training import dpsgd, footprint, lowering, sft
from anon_jax.training.gradients import LossTerm
from tests import support

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 12, "head_dim": 8}
TOKENS = tuple(range(3, 23))


def widened(model):
    """The same rounded weights in float32, on one device."""
    weights = jax.device_get(model.weights)
    for name in [name for name in weights if name + SCALE in weights]:
        weights[name] = weights[name] * weights.pop(name + SCALE)[..., None]
    return Model(jax.device_put(weights), dataclasses.replace(model.spec, mesh=support.mesh(), int8=False))


def test_each_weight_is_rounded_to_the_nearest_of_its_own_rows_steps():
    rng = np.random.default_rng(0)
    weight = (rng.normal(size=(3, 100, 300)) * 10 ** rng.uniform(-6, 3, (3, 100, 1))).astype(np.float32)
    weight[0, 0], weight[0, 1, 5] = 0, np.nan
    rounded = quantize(weight)
    errors, steps = np.abs(to_float32(rounded) - weight).max(-1), np.abs(weight).max(-1) / 127
    assert rounded.values.dtype == np.int8
    assert np.isnan(errors[0, 1]) and (errors <= 0.501 * steps).sum() == errors.size - 1


def test_sharded_experts_and_head_give_the_scores_of_their_rounded_weights(tmp_path):
    folder = support.save_model(tmp_path, "qwen3_moe", num_hidden_layers=1, **EXPERTS)
    base = support.load(folder, support.mesh(1, 2, 2), int8=True).model
    left = [name for name, w in base.weights.items() if w.ndim > 1 and w.dtype != np.int8]
    assert [name for name in left if not name.endswith(SCALE)] == ["layers.0.mlp.gate.weight"]
    assert base.weights["lm_head.weight_scale"].sharding.spec == jax.P("tensor")
    assert footprint.weights(base.spec) == sum(w.addressable_data(0).nbytes for w in base.weights.values())
    moved = resharding.for_sampling(base, Batching(sampling_tensor=1))
    assert all(moved.weights[name].dtype == weight.dtype for name, weight in base.weights.items())

    rows = packing.pack(support.random_groups(0, groups=2, size=1), 32, 2)[0].rows
    placed = shard_batch(rows, base.spec.mesh)
    score = scorer.log_probs.lower(base, placed).compile()
    np.testing.assert_allclose(score(base, placed), scorer.log_probs(widened(base), rows), atol=1e-4)
    gathered = re.findall(r"= s8\S+ all-gather", score.as_text())
    assert len(gathered) >= 4 + 3 + 1  # Attention's, the experts' and the head.


def test_the_private_gradient_is_that_of_the_rounded_weights(llama):
    model = support.with_random_lora(support.load(llama, int8=True).model, Lora(2, 4.0, ("q_proj",)))
    rows = packing.pack_apart(support.random_groups(0, groups=2, size=1), 64, 1)[0].rows
    terms = [LossTerm(sft.objective, [rows])]
    ours, expected = (dpsgd.clipped_sum(m, terms, dpsgd.Clipping()) for m in (model, widened(model)))
    assert min(np.abs(gradient).max() for gradient in expected.values()) > 1e-3
    support.assert_trees_close(ours, expected)


@pytest.mark.parametrize("kind", ["TPU v6 lite", "NVIDIA H100"])
def test_a_grouped_product_takes_8_bit_experts(kind):
    spec, rng = (
        Spec(families.architecture(tiny.CONFIG), MeshShape().abstract(1, kind)),
        np.random.default_rng(0),
    )
    x, *weights = (rng.normal(size=s).astype(np.float32) for s in [(7, 4), (3, 6, 4), (3, 6, 4), (3, 4, 6)])
    rounded = [quantize(weight) for weight in weights]

    @jax.jit
    @jax.grad
    def slope(x, weights):
        return (experts.in_groups(spec, x, jax.numpy.array([2, 0, 5]), *weights) ** 2).sum()

    np.testing.assert_allclose(slope(x, rounded), slope(x, list(map(to_float32, rounded))), rtol=1e-3)


def deep(mesh):
    sizes = {"num_hidden_layers": 4, "hidden_size": 512, "intermediate_size": 2048}
    arch = families.architecture(tiny.CONFIG | sizes)
    return Spec(arch, mesh, "bfloat16", lora=Lora(2, 4.0, ("q_proj",)), int8=True)


STEPS = {
    "decoding": lambda spec: lowering.decoding_loop(spec, 1, 16, 1, Sampling()),
    "dp-sgd": lambda spec: lowering.private_step(spec, 16, 16),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_compiled_step_holds_no_wide_copy_of_the_weights(step):
    spec = deep(support.mesh())
    temporary = STEPS[step](spec).compile().memory_analysis().temp_size_in_bytes
    assert temporary < footprint.weights(spec)


def test_an_accelerator_widens_a_matrix_only_behind_a_barrier_with_its_input():
    text = STEPS["decoding"](deep(MeshShape().abstract(1, "TPU v5 lite"))).as_text()
    matrices = re.findall(r"convert (\S+) : \(tensor<\S+xi8>\) -> tensor<\S+xbf16>", text)
    barriers = re.findall(r"(%\w+):2 = stablehlo.optimization_barrier .*xf32>, tensor<\S+xi8>", text)
    assert len(matrices) >= 8 and matrices == [f"{result}#1" for result in barriers]


def test_adapters_are_ordinary_and_none_is_lost_to_rounding_under_the_next(llama, tmp_path, command):
    loaded = support.load(shutil.copytree(llama, tmp_path / "0"), int8=True)
    exact = widened(loaded.model)
    for number, lora in enumerate([Lora(2, 3.0, ("q_proj", "up_proj")), Lora(3, 1.0, ("up_proj",))]):
        model, exact = (support.with_random_lora(m, lora) for m in (loaded.model, exact))
        loaded = dataclasses.replace(loaded, model=model, base=str(tmp_path / str(number)))
        support.save(loaded, tmp_path / str(number + 1))
    expected = support.logits(exact, TOKENS)
    np.testing.assert_allclose(support.logits(model.merged(), TOKENS), expected, atol=1e-4)
    again = anon_jax.load_model(tmp_path / "2", int8=True).model
    assert again.spec == model.spec
    support.assert_trees_close(again.weights, model.weights, 0)

    assert command("export", f"--model={tmp_path}/2", f"--output={tmp_path}/out")[0] == 0
    exported, original = (hf_import.examine(str(path)).tensors for path in (tmp_path / "out", llama))
    name = "layers.0.self_attn.q_proj.weight"
    update = exact.weights[name] - widened(support.load(llama, int8=True).model).weights[name]
    np.testing.assert_allclose(exported.read(name), original.read(name) + update, atol=1e-6)


def test_a_tied_model_samples_with_the_log_probabilities_of_its_rounded_weights(tmp_path):
    model = anon_jax.load_model(support.save_llama(tmp_path, tie_word_embeddings=True), int8=True)
    (reply,), prompt = model.generate(["the sea"], max_new_tokens=6), model.tokenizer.encode("the sea")
    (expected,) = scorer.score(widened(model.model), [[packing.Example(prompt, reply.tokens)]], Batching())
    assert model.model.spec.int8
    np.testing.assert_allclose(reply.log_probs, expected, atol=1e-4)


def run_with(llama, tmp_path, int8):
    recipe = config.load("smoke", {"model.source": str(llama), "model.int8": int8, "sft.lora.rank": "2"})
    workdir, folded = Workdir(str(tmp_path / "run")), graph.fold(recipe.settings, recipe.stages)
    return Run.of(folded, recipe.stages, workdir, recipe.protection(workdir)).at("grpo")


@pytest.mark.parametrize(("int8", "own", "other"), [("none", 0, 0), ("others", 0, 1), ("all", 1, 1)])
def test_a_run_can_spare_the_model_that_it_trains(llama, tmp_path, int8, own, other):
    run, base = run_with(llama, tmp_path, int8), support.load(llama)
    support.save(
        dataclasses.replace(base, model=base.model.with_lora(Lora(2), 0)), run.workdir.model_of("sft")
    )
    names = ("untrained", "sft", str(shutil.copytree(llama, tmp_path / "teacher")))
    start, trained, teacher = (run.models_by_stage().model(name).model for name in names)
    assert [model.spec.int8 for model in (start, trained, teacher)] == [own, own, other]
    assert trained.weights["lm_head.weight"] is start.weights["lm_head.weight"]


def test_full_fine_tuning_is_refused(llama, refusal):
    assert "sft.lora.rank=0" in refusal("config", "--config=smoke", "--config.model.int8=all")
    assert "--rank above 0" in refusal("audit", f"--model={llama}", "--int8")
    with pytest.raises(UserError, match="8-bit weights are frozen"):
        support.load(llama, int8=True).model.with_lora(NO_LORA, 0).split()
