"""Which stages a changed line reruns, and what becomes of their results. Stages only leave a note."""

import json
import logging
import secrets
import shutil
import sys
from pathlib import Path

import pytest

from anon_jax.errors import UserError
from anon_jax.experiment import config, loading, reuse, runner, sweep
from anon_jax.experiment.dp import budgeting, exposure
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.experiment.stages import KINDS
from anon_jax.experiment.workdir import Workdir, model_source
from anon_jax.models.architecture import Lora
from anon_jax.privacy import accounting
from anon_jax.privacy.ledger import Ledger
from anon_jax.privacy.statement import Statement
from anon_jax.runtime import storage

ALL = ["sft", "grpo", "evaluate", "export"]
PRIVATE = {
    "stages": "sft,evaluate,export",
    "privacy": {"epsilon": 1.0, "size": 100, "ledger": "ledger"},
    "sft.noise_multiplier": 4.0,  # Calibration is slow.
    "sft.steps": 50,
}


@pytest.fixture(autouse=True)
def ran(tmp_path, monkeypatch):
    """The stages that have run. One that `stop.txt` names is interrupted."""
    ran = []

    def work(stage, run, name):
        ran.append(name)
        if run.protection.is_private(name):
            with run.protection.account(name, "its examples") as account:
                account.charge()
        folder = run.reports(name) if name == "evaluate" else run.workdir.path / name
        storage.write(folder / ("model/note" if hasattr(stage, "lora") else "note"), secrets.token_bytes(8))
        if (tmp_path / "stop.txt").read_text() == name:
            raise KeyboardInterrupt

    for kind in KINDS.values():
        monkeypatch.setattr(kind, "run", work)
        monkeypatch.setattr(kind, "check", lambda *_: None)
        monkeypatch.setattr(kind, "summary", lambda *_: "")
    monkeypatch.setattr(loading, "examine", lambda name: None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_terms", raising=False)
    storage.write(tmp_path / "start/config.json", b"{}")
    for name in ("mine.jsonl", "test.jsonl"):
        (tmp_path / name).write_text('{"text": "a", "rewrite": "b"}\n')
    (tmp_path / "my_terms.py").write_text("def brevity(*_):\n    return 0\n")
    (tmp_path / "stop.txt").write_text("")
    return ran


def recipe(changes=()):
    values = {
        "model": {"source": "start"},
        "sft": {"kind": "sft", "data": "mine.jsonl"},
        "grpo": {"kind": "grpo", "data": "toy"},
        "evaluate": {"kind": "evaluate", "data": "test.jsonl", "attackers": "untrained", "encoder": ""},
        "export": {"kind": "export"},
    }
    return config.resolve(config.overridden(values, json.loads(json.dumps(dict(changes)))))


@pytest.fixture
def train(ran):
    def run(changes=()):
        ran.clear()
        runner.run(recipe(changes), "run")
        return list(ran)

    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def notes(folder):
    return {path: content for path, content in contents(folder).items() if path.name == "note"}


@pytest.mark.parametrize(
    ("changes", "rerun"),
    [
        ({"evaluate.limit": 3}, ["evaluate"]),
        ({"export.dtype": "bfloat16"}, ["export"]),
        ({"grpo.steps": 3}, ALL[1:]),
        ({"sft.steps": 3}, ALL),
        ({"seed": 1}, ALL),
        ({"model.dtype": "bfloat16"}, ALL),
        ({"model.int8": "all"}, ALL),
        ({"model.int8": "others"}, []),
        ({"anonymizer.piece_words": 9}, ALL),
        ({"stages": "sft,export"}, ["export"]),
        ({"stages": "sft,grpo,export,evaluate"}, []),
        ({"batching.rows": 2, "model.remat": True, "sft.profile_steps": 1}, []),
    ],
)
def test_a_change_reruns_what_it_bears_on_and_going_back_reruns_nothing(train, tmp_path, changes, rerun):
    assert train() == ALL
    first = notes(tmp_path)
    assert train(changes) == rerun and train(changes) == []
    both = set(notes(tmp_path).values())
    assert both >= set(first.values()) and len(both) == len(first) + len(rerun)
    assert train() == [] and notes(tmp_path).items() >= first.items()
    assert train(changes) == [] and set(notes(tmp_path).values()) == both


def test_8_bits_for_other_models_rerun_only_the_stages_that_load_one(train, tmp_path):
    storage.write(tmp_path / "other/config.json", b"{}")
    other = {"evaluate.attackers": "./other"}
    train(other)
    assert train(other | {"model.int8": "others"}) == ["evaluate"]


def test_the_log_says_which_stages_run_again_and_why(train, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("anon_jax"), "propagate", True)
    caplog.set_level(logging.INFO, "anon_jax")
    train()
    train({"grpo.steps": 3})
    assert "grpo: grpo.steps was 100 and is 3; its earlier result is kept as grpo." in caplog.text
    assert "export: what it takes from grpo changed" in caplog.text
    train()
    assert "grpo: taking back grpo." in caplog.text


@pytest.mark.parametrize(
    ("file", "rerun"),
    [("mine.jsonl", ALL), ("test.jsonl", ["evaluate"]), ("my_terms.py", ALL[1:]), ("start/config.json", ALL)],
)
def test_the_content_of_files_plug_ins_and_local_models_counts(train, tmp_path, file, rerun):
    mine, path = {"grpo.reward.terms": "my_terms:brevity", "grpo.reward.weights": "1"}, tmp_path / file
    train(mine)
    original = path.read_text()
    path.write_text(original + "\n")
    assert train(mine) == rerun
    path.write_text(original)
    assert train(mine) == []


def test_a_deleted_input_leaves_the_present_result_in_place(train, tmp_path):
    train()
    (tmp_path / "mine.jsonl").write_text('{"text": "c"}')
    train()
    note = (tmp_path / "run/sft/model/note").read_bytes()
    (tmp_path / "mine.jsonl").unlink()
    assert train({"export.dtype": "bfloat16"}) == ["export"]
    assert (tmp_path / "run/sft/model/note").read_bytes() == note


def test_an_unfinished_stage_is_set_aside_and_taken_back(train, tmp_path):
    (tmp_path / "stop.txt").write_text("grpo")
    with pytest.raises(KeyboardInterrupt):
        train()
    (tmp_path / "stop.txt").write_text("")
    token = Workdir("run").result("grpo").token
    assert train({"grpo.steps": 3}) == ALL[1:] and (tmp_path / f"run/grpo.{token}/model/note").exists()
    assert train() == ALL[1:] and Workdir("run").result("grpo").token == token


@pytest.mark.parametrize("count", [2, 3, 5, 7])
def test_a_kill_while_results_change_places_loses_nothing(train, tmp_path, monkeypatch, count):
    train()
    first, write, calls = notes(tmp_path), storage.write_json, []
    train({"grpo.steps": 3})

    def killed(*arguments):
        calls.append(arguments)
        if len(calls) == count:
            raise KeyboardInterrupt
        write(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "write_json", killed)
        train()
    with pytest.raises(UserError, match="run it again"):
        model_source("run")
    assert train() == [] and notes(tmp_path).items() >= first.items() and len(notes(tmp_path)) == 7


def test_a_key_that_a_saved_result_lacks_takes_its_default(train, tmp_path):
    train()
    saved = json.loads((tmp_path / "run/run.json").read_text())
    del saved["results"]["grpo"]["settings"]["grpo.beta"]
    (tmp_path / "run/run.json").write_text(json.dumps(saved))
    assert train() == [] and train({"grpo.beta": 0.5}) == ALL[1:]


def test_a_private_stage_pays_again_and_the_statement_covers_both_runs(train, tmp_path):
    (book := Ledger("ledger")).create(cap=0.5)
    train(PRIVATE)
    once = Statement.load(tmp_path / "run")
    assert train(PRIVATE | {"evaluate.limit": 3}) == ["evaluate"] and len(book.mechanisms()) == 1
    assert train(PRIVATE | {"sft.learning_rate": 1e-3}) == ["sft", "evaluate", "export"]
    assert train(PRIVATE) == [] and len(book.mechanisms()) == 2
    twice = Statement.load(tmp_path / "run")
    assert twice.epsilon == accounting.epsilon(book.mechanisms(), once.delta) > once.epsilon
    assert len(list(tmp_path.glob("run/private/evaluate*"))) == 3 and not list(tmp_path.glob("run/evaluate*"))

    before = contents(tmp_path)
    with pytest.raises(UserError, match="past its cap"):
        train(PRIVATE | {"sft.learning_rate": 1e-2})
    assert contents(tmp_path) == before


def test_an_abandoned_private_stage_and_a_lost_claim_still_count(train, tmp_path):
    Ledger("ledger").create(cap=9)
    (tmp_path / "stop.txt").write_text("sft")
    with pytest.raises(KeyboardInterrupt):
        train(PRIVATE)
    (tmp_path / "stop.txt").write_text("")
    train(changed := PRIVATE | {"sft.steps": 40})
    assert [mechanism["steps"] for mechanism in Statement.load(tmp_path / "run").mechanisms] == [50, 40]
    train(changed | {"stages": "sft,grpo", "grpo.data": "mine.jsonl"})
    assert train(changed) == [] and Statement.load(tmp_path / "run").void


@pytest.mark.parametrize(
    "changes",
    [
        {"privacy.epsilon": "inf"},
        {"privacy.ledger": "other"},
        {"privacy.size": 200},
        {"privacy.user_column": "author"},
        {"privacy.seeded": True},
        {"sft.data": "test.jsonl"},
        {"model.source": "random"},
    ],
)
def test_a_private_workdirs_terms_do_not_change(train, tmp_path, changes):
    Ledger("ledger").create(cap=9)
    train(PRIVATE)
    before = contents(tmp_path)
    with pytest.raises(UserError, match="other privacy terms"):
        train(PRIVATE | changes)
    assert contents(tmp_path) == before


def test_a_plain_workdir_cannot_come_to_make_a_claim(train, tmp_path):
    Ledger("ledger").create(cap=9)
    train()
    with pytest.raises(UserError, match="other privacy terms"):
        train(PRIVATE)
    Statement("record", 100, 1e-5).save(tmp_path / "start")
    with pytest.raises(UserError, match="would not cover"):
        train({"stages": "export"})


def as_format_1(**changes):
    """Leaves what the release wrote: no results, no digests, and charges named by their stages."""
    file = Path("run/run.json")
    saved = json.loads(file.read_text())
    for name in ("run/digests.json", "run/private/digests.json"):
        Path(name).unlink(missing_ok=True)
    saved["config"]["privacy"]["public"] = False
    kept = {key: saved[key] for key in ("config", "finished", "versions")}
    file.write_text(json.dumps(kept | {"format": 1, "data": {}} | changes))


@pytest.mark.parametrize(("public", "stands"), [("", False), ("test.jsonl", True)])
def test_an_older_claim_is_judged_by_the_stages_that_made_it(train, tmp_path, monkeypatch, public, stands):
    Ledger("ledger").create(cap=9)
    (tmp_path / "test.jsonl").write_text('{"text": "other"}\n')
    line = PRIVATE | {"stages": "sft,grpo", "grpo.data": "test.jsonl"}
    with monkeypatch.context() as patch:
        patch.setattr(exposure, "leaks", lambda run: [])
        train(line)
    Statement.load(tmp_path / "run").save(tmp_path / "run/grpo/model")
    as_format_1()
    assert train(line | {"stages": "sft", "privacy.public": public}) == []
    (model,) = tmp_path.glob("run/grpo.*/model")
    assert [not Statement.load(folder).void for folder in (tmp_path / "run", model)] == [stands] * 2


def test_an_older_private_result_is_not_paid_for_again_when_its_recipe_has_changed(train, tmp_path):
    (book := Ledger("ledger")).create(cap=9)
    train(PRIVATE)
    as_format_1()
    for _ in ("before the upgrade", "after it"):
        before = notes(tmp_path)
        with pytest.raises(UserError, match=r"add --config.anonymizer.piece_words=30 --config.sft.steps=50 "):
            train(PRIVATE | {"sft.steps": 48, "anonymizer.piece_words": 16})
        assert notes(tmp_path) == before and len(book.mechanisms()) == 1
        assert "sft" not in train(PRIVATE | {"evaluate.limit": 3})


def test_an_older_workdir_with_no_ledger_cannot_spend_under_another_stages_name(train):
    line = PRIVATE | {"stages": "sft", "privacy.ledger": ""}
    train(line | {"privacy.public": "mine.jsonl"})
    as_format_1()
    again = {"kind": "sft", "data": "mine.jsonl", "noise_multiplier": 4.0, "steps": 50}
    with pytest.raises(UserError, match=r"set privacy\.ledger"):
        train(line | {"stages": "again", "again": again})
    assert train(line | {"stages": "sft,export"}) == ["export"]


@pytest.mark.parametrize(("finished", "changes"), [([], {}), (ALL, {"sft.steps": 3})])
def test_an_edit_counts_for_every_older_result_once_the_workdir_is_upgraded(
    train, tmp_path, finished, changes
):
    train({"stages": finished or ["sft"]})
    as_format_1(finished=finished)
    assert train(changes) == ALL
    (tmp_path / "mine.jsonl").write_text('{"text": "c"}')
    assert train() == ALL


def test_a_deleted_result_is_made_again(train, tmp_path):
    train()
    train({"grpo.steps": 3})
    for folder in tmp_path.glob("run/*.*/"):
        shutil.rmtree(folder)
    assert train() == ALL[1:]
    shutil.rmtree(tmp_path / "run/export")
    assert Workdir("run").result("export").token not in [r.token for r in reuse.offered(tmp_path, ())]
    assert train() == ["export"] and train() == []


def test_a_workdir_without_its_private_folder_is_still_finished(train, tmp_path):
    Ledger("ledger").create(cap=9)
    train(PRIVATE)
    shutil.rmtree(tmp_path / "run/private")
    assert train(PRIVATE) == []


def test_a_deleted_private_result_is_not_paid_for_again(train, tmp_path):
    (book := Ledger("ledger")).create(cap=9)
    train(PRIVATE)
    shutil.rmtree(tmp_path / "run/sft")
    with pytest.raises(UserError, match="was deleted"):
        train(PRIVATE)
    train(PRIVATE | {"sft.steps": 40})
    assert len(book.mechanisms()) == len(Statement.load(tmp_path / "run").mechanisms) == 2


@pytest.mark.parametrize(
    ("changes", "rerun"),
    [
        ({"remote.reasoning_tokens": 0}, ["evaluate"]),
        ({"remote.extra_body": '{"chat_template_kwargs": {}}'}, ["evaluate"]),
        ({"remote.concurrency": 1, "remote.timeout": 5}, []),
    ],
)
def test_what_changes_a_servers_replies_reruns_the_stages_that_ask_it(train, monkeypatch, changes, rerun):
    monkeypatch.setattr(ModelRegistry, "check", lambda *_: None)
    served = {"evaluate.judges": "https://server.invalid/v1#judge"}  # No stage sends anything.
    train(served)
    assert train(served | changes) == rerun


@pytest.mark.parametrize(
    "changes",
    [
        {"stages": "evaluate", "evaluate.methods": "run/grpo/model"},
        {"model.source": "run/grpo/model"},
        {"model.source": "run"},
    ],
)
def test_an_input_that_would_be_set_aside_is_refused(train, tmp_path, changes):
    train()
    before = contents(tmp_path)
    with pytest.raises(UserError, match="would move"):
        train(changes)
    assert contents(tmp_path) == before


def test_an_earlier_stages_path_follows_its_new_result(train, monkeypatch):
    monkeypatch.setattr(ModelRegistry, "check", lambda *_: None)
    train(line := {"evaluate.judges": "run/grpo/model"})
    assert train(line | {"grpo.steps": 3}) == ALL[1:]


def test_a_stages_noise_depends_only_on_what_is_spent_before_it():
    def bearing(stage, method, steps):
        changes = {"privacy.size": "9000", "features.method": method, "generator.steps": steps}
        return budgeting.bearing(config.load("synthesis", changes).spends(), stage)

    assert bearing("features", "histogram", "5") == bearing("features", "histogram", "6")
    assert bearing("features", "aim", "5") != bearing("features", "aim", "6")


def test_a_sweep_shares_without_copying_and_follows_a_change(ran, tmp_path):
    def swept(changes=()):
        points = [sweep.SweepPoint({"n": n}, recipe({"grpo.steps": n, **dict(changes)})) for n in (1, 2)]
        runs = sweep.Sweep("sweep", points)
        ran.clear()
        for point in points:
            if not runs.is_finished(point):
                runs.run(point, print)
        return [runs.workdir(point) for point in points]

    first, second = swept()
    assert ran == ALL + ALL[1:] and second.folder("sft") == first.path / "sft"
    assert not (second.path / "sft").exists()
    note = (first.model_of("sft") / "note").read_bytes()

    runner.run(recipe({"sft.steps": 3}), str(first.path))
    assert (second.model_of("sft") / "note").read_bytes() == note
    swept({"sft.steps": 3})
    assert ran == ALL[1:] * 2
    swept()
    assert ran == []
    shutil.rmtree(first.path)
    swept()
    assert ran == ALL + ALL[1:]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"sft.lora.rank": 64, "sft.lora.targets": "q_proj"}, Lora(64, targets=("q_proj",))),
        ({"sft.lora.rank": 64, "sft.lora.alpha": 8, "grpo.lora.rank": 16}, Lora(16, 8)),
        ({"sft.lora.rank": 0}, Lora()),
    ],
)
def test_a_later_stage_follows_the_adapter_before_it_unless_told_otherwise(changes, expected):
    assert (
        config.load("quickstart", {k: str(v) for k, v in changes.items()}).stages["grpo"].adapter == expected
    )
