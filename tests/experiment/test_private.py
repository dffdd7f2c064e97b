"""Private runs from end to end, on a tiny random model."""

import csv
import hashlib
import json
import re
import shutil
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
import transformers

from anon_jax.errors import UserError
from anon_jax.experiment import config, graph, runner, sweep
from anon_jax.experiment.workdir import Workdir
from anon_jax.inference.batching import Batching
from anon_jax.inference.language_model import Completion
from anon_jax.privacy import accounting, ledger, randomness
from anon_jax.synthesis import aim, evolution, extractors, metrics
from anon_jax.tokens.packing import Example
from anon_jax.training import dpsgd
from tests import processes, support
from tests.inference import test_text_encoder

SECRET = "zanzibar"
SCHEMA = {
    "place": {"column": "where", "values": ["sea", "town"], "rules": {"sea": "e", "town": "t"}},
    "who": ["user", "assistant"],
}
SHORT = {"steps": 3, "batch_size": 4, "lora": {"rank": 2, "targets": ["v_proj"]}}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    test_text_encoder.save(folder := tmp_path_factory.mktemp("encoder"), "bert", transformers.AutoModel)
    return str(folder)


def write_corpus(folder, more=()):
    rows = [(f"the user {i} {SECRET}", ("sea", "town", SECRET)[i % 3], f"u{i}") for i in range(120)]
    with (folder / "mine.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["My notes"], ["Text", "Where", "Who"], *rows, *more])
    (folder / "schema.json").write_text(json.dumps(SCHEMA))


def ledger_in(folder, cap):
    if not (book := ledger.Ledger(str(folder / "ledger"))).exists():
        book.create(cap)
    return str(book.path)


def synthesis(llama, folder, encoder="", **changes):
    """The recipe injuries_cpu, at toy size."""
    toy = {
        "stages": ["label", "features", "generator"],
        "model": {"source": str(llama)},
        "batching": {"row_length": 64, "draft": 0},
        "privacy": {"epsilon": 3.0, "size": 100, "ledger": ledger_in(folder, 3.0), "user_column": "who"},
    }
    sections = {
        "corpus": {
            "data": str(folder / "mine.csv"),
            "schema": str(folder / "schema.json"),
            "heading": "Note",
            "description": "a note",
            "hold_out": 0.0,
        },
        "label": {"encoder": encoder, "topics": 2},
        "features": {"method": "histogram", "rows": 50, "max_tokens": 6, **SHORT},
        "generator": {"max_length": 6, **SHORT},
        "anchors": {"count": 8, "best_of": 2},
        "steer": {"group_size": 2, "max_new_tokens": 6, **SHORT},
        "evolve": {"encoder": encoder, "count": 20, "rounds": 2, "max_tokens": 6},
        "synthesize": {"count": 20},
        "fidelity": {"encoder": encoder, "extractor": f"encoder {encoder}", "max_tokens": 0},
    }
    toy |= {f"{name}.{key}": value for name, keys in sections.items() for key, value in keys.items()}
    return config.resolve(config.overridden(config.overridden(config.read("injuries_cpu")[0], toy), changes))


def run(recipe, workdir, **options):
    shown = []
    runner.run(recipe, str(workdir), shown.append, **options)
    return "\n".join(shown)


def statement(folder):
    return json.loads((folder / "privacy.json").read_text())


@pytest.fixture(scope="module")
def actg(llama, encoder, tmp_path_factory):
    """A finished run on four devices, with every random word that it drew."""
    write_corpus(folder := tmp_path_factory.mktemp("actg"))
    stages, words = ["label", "features", "generator", "synthesize", "fidelity", "export"], []
    changes = {"stages": stages, "features.method": "aim", "corpus.hold_out": 0.6, "mesh.data": 4}
    with pytest.MonkeyPatch.context() as patch:
        draw = randomness.Entropy._words
        patch.setattr(randomness.Entropy, "_words", lambda *a: words.append(draw(*a)) or words[-1])
        shown = run(synthesis(llama, folder, encoder, **changes), folder / "run")
    return folder, shown, words


def test_the_statement_travels_with_the_export_and_the_synthetic_text(actg, command, tmp_path):
    folder, shown, _ = actg
    claim = statement(folder / "run/export")
    assert 2.98 < claim["epsilon"] <= 3 and claim["cumulative_epsilon"] == pytest.approx(claim["epsilon"])
    assert (claim["unit"], claim["accountant"], claim["delta"]) == ("user", "RDP", 1 / (100 * np.log(100)))
    assert [(m["type"], m.get("sampling_rate")) for m in claim["mechanisms"]] == [
        ("zcdp", None),
        ("gaussian", 0.04),
    ]
    assert claim == statement(folder / "run") == statement(folder / "run/synthesize")
    assert "epsilon 3 " in (folder / "run/export/README.md").read_text() and "MAUVE" in shown

    shutil.copytree(folder / "run/export", model := tmp_path / "model")
    flags = [f"--model={model}", "--count=5", "--fix=Place=TOWN", f"--output={tmp_path / 'out.csv'}"]
    assert command("synthesize", *flags)[0] == 0
    with (tmp_path / "out.csv").open(newline="") as file:
        assert [(row["place"], row["privacy"][:10]) for row in csv.DictReader(file)] == [
            ("town", "epsilon 3,")
        ] * 5
    assert json.loads((tmp_path / "out.csv.privacy.json").read_text()) == claim


def test_no_text_category_fingerprint_or_key_lies_outside_private(actg):
    folder, _, words = actg
    charges = [json.loads(file.read_text()) for file in (folder / "ledger/charges").glob("*.json")]
    secrets = [SECRET.encode(), *(charge["pinned"]["data"].encode() for charge in charges)]
    secrets.append(hashlib.sha256((folder / "mine.csv").read_bytes()).hexdigest().encode())
    keys = [spelled for w in words for spelled in (w[:2].tobytes(), str(w[0]).zfill(9).encode())]
    files = [path for path in folder.rglob("*") if path.is_file() and path.parent != folder]
    holding = {p.relative_to(folder).parts[:2] for p in files if any(s in p.read_bytes() for s in secrets)}
    assert holding == {("run", "private"), ("ledger", "charges")}
    assert len(words) > 9 and not [path for path in files if any(key in path.read_bytes() for key in keys)]
    report = json.loads((folder / "run/private/fidelity/report.json").read_text())
    assert report["about"]["is_private"] is False and (folder / "run/private").stat().st_mode & 0o077 == 0


def test_an_interrupted_fidelity_stage_reads_no_text_twice(actg, llama, encoder, tmp_path, monkeypatch):
    asked = []

    def read(texts, fields):
        asked.append(texts)
        return [{field.name: field.values[len(text) % 2] for field in fields} for text in texts]

    monkeypatch.setattr(extractors, "by_options", lambda model, apart: read)
    monkeypatch.setattr("anon_jax.experiment.stages.synthesis.fidelity.CHUNK", 8)
    write_corpus(tmp_path)
    changes = {"stages": ["fidelity"], "corpus.hold_out": 0.6, "fidelity.extractor": str(llama)}
    changes |= {"fidelity.synthetic": [str(actg[0] / "run/synthesize/synthetic.jsonl")]}
    recipe = synthesis(llama, tmp_path, encoder, privacy={}, **changes)
    whole = run(recipe, tmp_path / "whole")
    once, asked[:] = list(asked), []

    stopping = mock.patch.object(metrics, "macro_f1", side_effect=[0.0, UserError("stopped")])
    with stopping, pytest.raises(UserError, match="stopped"):
        run(recipe, tmp_path / "run")
    assert 0 < len(asked) < len(once)
    resumed = run(recipe, tmp_path / "run")
    saved = [[texts for texts in calls if len(texts) <= 8] for calls in (asked, once)]  # Not the real labels.
    assert saved[0] == saved[1] and len(saved[0]) > 9
    assert re.findall(r"\|.*", resumed) == re.findall(r"\|.*", whole)


@pytest.mark.parametrize("algorithm", ["grpo", "ppo"])
def test_rl_runs_on_the_export_alone_and_keeps_its_claim(actg, llama, tmp_path, algorithm, monkeypatch):
    monkeypatch.setattr(
        "anon_jax.inference.local.Completion", lambda text, _, *rest: Completion(text, True, *rest)
    )
    changes = {"stages": ["anchors", "steer", "synthesize"], "model.source": str(actg[0] / "run/export")}
    changes |= {"privacy": {}, "corpus": {}, "steer.algorithm": algorithm}
    run(synthesis(llama, tmp_path, **changes), tmp_path / "run")
    assert statement(tmp_path / "run/synthesize") == statement(actg[0] / "run/export")
    rows = [json.loads(line) for line in (tmp_path / "run/steer/metrics.jsonl").read_text().splitlines()]
    assert [row["anchor_weight"] for row in rows] == pytest.approx([0.5, 0.3, 0.1]) and rows[0][
        "followed"
    ] > 0


def test_a_killed_run_ends_inside_its_budget_and_later_stages_need_no_private_file(
    llama, tmp_path, monkeypatch
):
    write_corpus(tmp_path)
    recipe = synthesis(llama, tmp_path, stages=["label", "features", "generator", "synthesize"])
    charge, charged = ledger.Account.charge, []

    def killed(account):
        charge(account)
        charged.append(account.used)
        if len(charged) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(ledger.Account, "charge", killed)
    with pytest.raises(KeyboardInterrupt):
        run(recipe, tmp_path / "run")
    (tmp_path / "ledger").rename(tmp_path / "moved")
    with pytest.raises(UserError, match="has lost this run's charges"):
        run(recipe, tmp_path / "run")
    (tmp_path / "moved").rename(tmp_path / "ledger")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(config.KINDS["synthesize"], "run", lambda *_: 1 / 0)
        run(recipe, tmp_path / "run")
    assert charged == [1, 1, 2, 3]  # The histogram, and then each step once.

    (tmp_path / "mine.csv").unlink()
    shutil.rmtree(tmp_path / "run/private")
    assert "epsilon 3 " in run(recipe, tmp_path / "run")
    write_corpus(tmp_path)
    with pytest.raises(UserError, match="past its cap of 3"):
        run(recipe, tmp_path / "again")
    assert not (tmp_path / "again").exists()


def test_a_step_that_cannot_run_costs_no_budget(llama, tmp_path, monkeypatch):
    write_corpus(tmp_path)
    opened, account = [], ledger.Ledger.account
    monkeypatch.setattr(ledger.Ledger, "account", lambda *args: opened.append(args[2]) or account(*args))
    monkeypatch.setattr(dpsgd, "accumulate", mock.Mock(side_effect=NotImplementedError))
    with pytest.raises(NotImplementedError):
        run(synthesis(llama, tmp_path), tmp_path / "run")
    assert len(opened) == 1 and "features" in opened[0]

    units = [[], [Example((1,), (2,) * 40)], [Example((1,), (2,))]]
    with pytest.raises(NotImplementedError):
        dpsgd.rehearse(support.load(llama).model, units, dpsgd.Clipping(), Batching())
    assert dpsgd.accumulate.call_args.args[3].mask.sum() == 40  # The longest needs the most memory.


def test_each_stage_adds_the_noise_that_the_statement_claims(llama, encoder, tmp_path, monkeypatch):
    write_corpus(tmp_path, [(f"a town {i}", "town", "Ann") for i in range(30)])
    deviations, trained, train = [], [], dpsgd.train

    class Spied(np.random.Generator):
        def normal(self, counts, deviation):
            deviations.append(deviation)
            return super().normal(counts, deviation)

    monkeypatch.setattr(randomness.Entropy, "generator", lambda _: Spied(np.random.PCG64()))
    monkeypatch.setattr(dpsgd, "train", lambda *a: trained.append(a) or train(*a))
    run(
        synthesis(llama, tmp_path, encoder, stages=["label", "features", "generator", "evolve"]),
        tmp_path / "run",
    )
    histogram, sgd, votes = statement(tmp_path / "run")["mechanisms"]
    assert deviations == [histogram["noise_multiplier"], *[votes["noise_multiplier"]] * votes["steps"]]
    ((_, units, settings, _, noise, *_),) = trained
    assert (noise.multiplier, noise.sampling_rate, settings.steps) == (
        sgd["noise_multiplier"],
        0.04,
        sgd["steps"],
    )
    assert sorted(map(len, units)) == [1] * 120 + [30]


def test_a_user_with_many_records_is_one_row_and_one_vote(llama, encoder, tmp_path, monkeypatch):
    seen = []
    table, votes = aim.table, evolution.votes
    monkeypatch.setattr(aim, "table", lambda *a: seen.append(table(*a)) or seen[-1])
    monkeypatch.setattr(evolution, "votes", lambda *a: seen.append(votes(*a)) or seen[-1])
    changes = {"stages": ["label", "features", "evolve"], "privacy.seeded": True}
    for name, more in (("few", []), ("more", [(f"a town {i}", "town", "Ann") for i in range(30)])):
        write_corpus(tmp_path, more)
        assert "NOT PRIVATE" in run(synthesis(llama, tmp_path, encoder, **changes), tmp_path / name)
    assert len(seen) == 6 and [np.abs(b - a).sum() for a, b in zip(seen[:2], seen[3:], strict=False)] == [
        1,
        1,
    ]
    assert '"privacy": "NOT PRIVATE"' in (tmp_path / "more/evolve/synthetic.jsonl").read_text()


@pytest.mark.parametrize(
    ("changes", "uses", "fields"),
    [
        ({"corpus.features": "none"}, ["DP-SGD"], set()),
        ({"corpus.features": "topic", "generator.method": "prompt"}, ["a hist"], {"topic"}),
        ({"features.method": "dpft"}, ["DP-SGD", "DP-SGD"], {"place", "who"}),
        (
            {"corpus.features": "summary", "features.method": "dpft", "corpus.hold_out": 0.9},
            ["DP-SGD"] * 2,
            {"summary"},
        ),
        ({"privacy.epsilon": "inf"}, [], {"place", "who"}),
    ],
)
def test_the_design_space(llama, encoder, tmp_path, changes, uses, fields):
    write_corpus(tmp_path)
    stages = ["label", "features", "generator", "synthesize"]
    run(synthesis(llama, tmp_path, encoder, stages=stages, **changes), tmp_path / "run")
    claim = statement(tmp_path / "run/synthesize")
    assert [mechanism["use"][:6] for mechanism in claim["mechanisms"]] == uses
    assert claim["epsilon"] == (pytest.approx(2.99, abs=0.01) if uses else None)
    row = json.loads((tmp_path / "run/synthesize/synthetic.jsonl").read_text().split("\n")[0])
    assert row.keys() == {"text", "privacy", *fields}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"privacy.epsilon": 0}, "inf turns privacy off"),
        ({"generator.noise_multiplier": 0.2}, r"above privacy\.epsilon"),
        ({"privacy.delta": 0.01}, "unsafe for 100 units"),
        ({"privacy.size": 0}, "set size"),
        ({"privacy.size": 3}, "batch_size must not exceed"),
        ({"privacy.ledger": ""}, r"set privacy\.ledger"),
        ({"privacy.ledger": "", "privacy.public": "true"}, r"set privacy\.ledger"),
        ({"privacy.ledger": "ledgre"}, "no ledger at"),
        ({"privacy.ledger": "ledgre", "privacy.epsilon": "inf"}, "no ledger at"),
        ({"privacy.cap": 1}, "terms do not change"),
        ({"privacy.epsilon": 4}, "past its cap"),
        ({"privacy.user_column": "patient"}, "no column 'patient'"),
        ({"corpus.text_column": "body"}, "body"),
        ({"corpus.features": "summary"}, "method=dpft"),
        ({"stages": ["label"]}, "no stage can train privately"),
        ({"stages": ["label", "generator"]}, "kind features before it"),
        ({"stages": ["label", "features", "generator", "steer"]}, "kind anchors before it"),
        ({"stages": ["label", "features", "generator", "synthesize", "fidelity"]}, "hold_out"),
    ],
)
def test_refusals_come_before_any_work(llama, tmp_path, monkeypatch, changes, message):
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path)
    with pytest.raises(UserError, match=message) as caught:
        run(synthesis(llama, tmp_path, **changes), tmp_path / "run")
    assert SECRET not in str(caught.value) and not {*tmp_path.glob("run"), *tmp_path.glob("ledgre")}
    assert not (tmp_path / "ledger/charges").exists()


def test_a_sweep_is_refused_whole_but_pays_once_for_a_shared_stage(llama, tmp_path):
    write_corpus(tmp_path)

    def swept(key):
        recipes = [
            synthesis(llama, tmp_path, stages=["label", "features", "export"], **{key: n}) for n in (1, 2)
        ]
        return sweep.Sweep(
            str(tmp_path / key), [sweep.SweepPoint({key: i}, r) for i, r in enumerate(recipes)]
        )

    with pytest.raises(UserError, match="past its cap"):
        swept("seed").require_budgets()
    runs = swept("export.shard_gb")
    for point in runs.points:
        runs.require_budgets()
        runs.run(point, print)
    assert len(ledger.Ledger(str(tmp_path / "ledger")).mechanisms()) == 1


@pytest.mark.parametrize("name", ["actg", "actg_clinical", "injuries_cpu"])
def test_every_ablation_is_a_recipe_of_its_own(name):
    points = sweep.points(name, {}, {}, [])
    assert [point.fault for point in points] == [""] * len(points)
    assert len({repr(point.recipe) for point in points}) == len(points) > 5


def anonymizer(source, folder, **changes):
    rows = [{"text": f"a town {i}", "rewrite": "a place", "author": f"u{i // 2}"} for i in range(12)]
    (data := folder / "mine.jsonl").write_text("\n".join(map(json.dumps, rows)))
    values = {
        "stages": ["sft", "export"],
        "model": {"source": str(source)},
        "anonymizer": {"instruction": "a"},
        "batching": {"row_length": 64, "draft": 0},
        "privacy": {
            "epsilon": 2.0,
            "size": 6,
            "user_column": "author",
            "ledger": ledger_in(folder, 9.0),
        },
        "sft": {"kind": "sft", "data": [str(data)], **SHORT},
        "grpo": {
            "kind": "grpo",
            "data": [str(data)],
            "group_size": 2,
            "max_new_tokens": 4,
            **SHORT,
            "steps": 1,
        },
        "export": {"kind": "export", "adapter": True},
    }
    values["grpo"] |= {"validate_every": 0, "reward": {"terms": ["utility"], "weights": [1]}}
    return config.resolve(config.overridden(values, changes))


def test_an_anonymizers_sft_turns_private_and_two_runs_differ_and_add_up(llama, tmp_path, monkeypatch):
    sizes, train = [], dpsgd.train
    monkeypatch.setattr(dpsgd, "train", lambda *a: sizes.append([*map(len, a[1])]) or train(*a))
    for name in "ab":
        run(anonymizer(llama, tmp_path), tmp_path / name)
    first, second = (
        safetensors.numpy.load_file(tmp_path / n / "export/adapter_model.safetensors") for n in "ab"
    )
    assert all((first[name] != second[name]).any() for name in first)
    assert sizes == [[2] * 6] * 2
    claim = statement(tmp_path / "b/export")
    both = accounting.epsilon([accounting.from_json(claim["mechanisms"][0])] * 2, claim["delta"])
    assert (claim["epsilon"], claim["cumulative_epsilon"]) == pytest.approx((2, both), abs=0.01)
    assert sorted(path.name for path in (tmp_path / "b/sft").glob("*.jsonl")) == ["metrics.jsonl"]


def test_a_stage_that_reads_the_data_without_privacy_voids_all_that_follows(llama, tmp_path):
    run(anonymizer(llama, tmp_path, stages=["sft", "grpo", "export"]), tmp_path / "a")
    assert statement(tmp_path / "a/sft/model")["is_private"]
    claim = statement(tmp_path / "a/export")
    assert (claim["epsilon"], claim["unprotected_uses"]) == (None, 1) and "grpo" in claim["void"][0]
    assert "NOT PRIVATE" in (tmp_path / "a/export/README.md").read_text()

    assert "NOT PRIVATE" in run(anonymizer(tmp_path / "a", tmp_path), tmp_path / "b")
    (tmp_path / "a/grpo/model/privacy.json").unlink()
    assert "public_start" in run(anonymizer(tmp_path / "a", tmp_path), tmp_path / "c")
    plain = anonymizer(tmp_path / "a/sft/model", tmp_path, privacy={}, **{"sft.validate_every": 0})
    assert "NOT PRIVATE" in run(plain, tmp_path / "d")
    assert ledger.Ledger(str(tmp_path / "ledger")).unprotected() == 1


def exposing(recipe, folder):
    workdir, folded = Workdir(str(folder / "run")), graph.fold(recipe.settings, recipe.stages)
    state = runner.Run.of(folded, recipe.stages, workdir, recipe.protection(workdir))
    runner._check(state, [])
    return {leak.stage for leak in state.protection.leaks}


@pytest.mark.parametrize(("author", "found"), [(" U0", {"grpo"}), ("another", set())])
def test_other_texts_by_a_protected_user_count_as_the_data(llama, tmp_path, author, found):
    (other := tmp_path / "other.jsonl").write_text(json.dumps({"text": "the sea", "author": author}))
    changes = {"stages": ["sft", "grpo"], "grpo.data": str(other), "privacy.public": str(other)}
    assert exposing(anonymizer(llama, tmp_path, **changes), tmp_path) == found


def test_training_on_a_synthesis_runs_corpus_voids_it(llama, tmp_path):
    write_corpus(tmp_path)
    sft = anonymizer(llama, tmp_path).to_dict()["sft"]
    changes = {"stages": ["label", "features", "sft"], "sft": sft, "privacy.data": "builtin"}
    assert exposing(synthesis(llama, tmp_path, **changes), tmp_path) == {"sft"}


def test_a_helper_that_may_know_the_data_is_refused(actg, llama, tmp_path):
    write_corpus(tmp_path)
    with pytest.raises(UserError, match="public_start"):
        run(synthesis(llama, tmp_path, **{"corpus.extractor": str(actg[0] / "run")}), tmp_path / "run")


def test_a_run_with_no_epsilon_is_noted_and_an_evaluation_is_kept_apart(actg, llama, tmp_path):
    run(anonymizer(llama, tmp_path, **{"privacy.epsilon": "inf", "sft.validate_every": 0}), tmp_path / "a")
    assert ledger.Ledger(str(tmp_path / "ledger")).unprotected() == 1
    (data := tmp_path / "test.jsonl").write_text(json.dumps({"text": SECRET, "profile": {"sex": "male"}}))
    section = {"kind": "evaluate", "data": [str(data)], "attackers": ["untrained"], "encoder": "", "show": 1}
    changes = {"stages": ["evaluate"], "evaluate": section, "privacy": {}, "batching.row_length": 512}
    assert SECRET not in run(anonymizer(actg[0] / "run", tmp_path, **changes), tmp_path / "b")
    assert {path.name for path in (tmp_path / "b").iterdir()} <= {
        "run.json",
        "privacy.json",
        "private",
        ".lock",
    }


def test_public_belongs_to_a_file_and_not_to_the_recipe_that_reads_it(tmp_path, monkeypatch):
    def accepted(*_):
        raise ZeroDivisionError

    monkeypatch.setattr(runner, "_check", accepted)
    (tmp_path / "injuries").mkdir()
    (tmp_path / "injuries/injuries.csv").write_text("text\nA cut.")
    write_corpus(tmp_path)
    quick = {"data_dir": str(tmp_path), "stages": "label,features", "features.method": "histogram"}
    mine = {"corpus.data": "mine.csv"}
    for changes in ({}, mine | {"privacy.public": str(tmp_path / "mine.csv")}):
        with pytest.raises(ZeroDivisionError):
            run(config.load("injuries_cpu", quick | changes), tmp_path / "run")
    for changes, message in (
        ({}, r"set privacy\.ledger"),
        ({"privacy.public": "injuries/injuries.csv"}, r"set privacy\.ledger"),
        ({"privacy.ledger": ledger_in(tmp_path, 0.0)}, "has no cap"),
    ):
        with pytest.raises(UserError, match=message):
            run(config.load("injuries_cpu", quick | mine | changes), tmp_path / "run")


def as_format_1(workdir, public=False, **changes):
    saved = json.loads((workdir / "run.json").read_text())
    saved["config"]["privacy"]["public"] = public
    (workdir / "run.json").write_text(json.dumps(saved | {"format": 1, "data": {}} | changes))


def test_a_workdir_of_format_1_on_data_that_it_called_public_resumes(llama, tmp_path):
    write_corpus(tmp_path)
    changes = {"stages": ["label", "features"], "privacy.ledger": ""}
    run(
        synthesis(llama, tmp_path, **changes, **{"privacy.public": str(tmp_path / "mine.csv")}),
        tmp_path / "a",
    )
    with pytest.raises(UserError, match=r"other privacy terms: privacy\.public"):
        run(synthesis(llama, tmp_path, **changes), tmp_path / "a")
    as_format_1(tmp_path / "a", public=True, finished=["label"])
    shutil.rmtree(tmp_path / "a/features")
    assert "epsilon 3 " in run(synthesis(llama, tmp_path, **changes), tmp_path / "a")


@pytest.mark.parametrize("finished", [["teach", "sft"], ["teach", "sft", "export"]])
def test_a_false_claim_in_a_workdir_of_format_1_is_taken_back(llama, tmp_path, monkeypatch, finished):
    teach = {"kind": "teach", "data": [str(tmp_path / "mine.jsonl")], "labelled": False, "in_pieces": True}
    teach["method"] = f"file path={tmp_path / 'mine.jsonl'}"
    recipe, workdir = (
        anonymizer(llama, tmp_path, stages=["teach", "sft", "export"], teach=teach),
        tmp_path / "a",
    )
    with monkeypatch.context() as patch:
        patch.setattr("anon_jax.experiment.dp.exposure.leaks", lambda *_: [])
        assert "Differentially private" in run(recipe, workdir)
    as_format_1(workdir, finished=finished)
    assert "NOT PRIVATE: the stage teach" in run(recipe, workdir)
    assert [statement(file.parent)["is_private"] for file in workdir.rglob("privacy.json")] == [False] * 3
    assert "NOT PRIVATE" in (workdir / "export/README.md").read_text()


def test_a_sweep_of_format_1_does_not_pay_again_for_a_shared_stage(llama, tmp_path):
    write_corpus(tmp_path)
    stages = ["label", "features", "export"]
    points = [
        sweep.SweepPoint({"n": n}, synthesis(llama, tmp_path, stages=stages, **{"export.shard_gb": n}))
        for n in (1, 2)
    ]
    runs = sweep.Sweep(str(tmp_path / "sweep"), points)
    runs.run(points[0], print)
    as_format_1(tmp_path / "sweep" / points[0].name)
    runs.require_budgets()
    runs.run(points[1], print)
    assert all(map(runs.is_finished, points))
    assert len(ledger.Ledger(str(tmp_path / "ledger")).mechanisms()) == 1


def test_two_hosts_draw_the_same_bits_and_charge_once(llama, tmp_path):
    recipe = anonymizer(llama, tmp_path, **{"mesh.fsdp": 2, "stages": ["sft"]})
    (tmp_path / "recipe.py").write_text(f"get_config = lambda: {recipe.to_dict()}")
    spy = """
import os
from anon_jax.privacy.randomness import Entropy
draw = Entropy._words
def shown(*arguments):
    words = draw(*arguments)
    os.write(1, f"bits {words[0]} {words[1]} ".encode())  # One write, which Gloo's own lines cannot split.
    return words
Entropy._words = shown
"""
    line = ["train", f"--config={tmp_path / 'recipe.py'}", f"--workdir={tmp_path / 'run'}"]
    results = processes.two_hosts(line, (spy, spy))
    first, second = (re.findall(r"bits \d+ \d+", out) for _, out, _ in results)
    assert [status for status, *_ in results] == [0, 0] and first == second and len({*first}) == 9, results
    (charge,) = (tmp_path / "ledger/charges").glob("*.json")
    assert json.loads(charge.read_text())["used"] == 3
