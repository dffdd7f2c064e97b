import json

import pytest

from anon_jax.errors import Busy, UserError
from anon_jax.privacy import accounting
from anon_jax.privacy.accounting import Gaussian
from anon_jax.privacy.ledger import Ledger, Terms

TERMS, STEPS = Terms("record", 1e-5, 1.2), Gaussian(8.0, 3)  # Each costs 0.79.


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(str(tmp_path / "ledger"))
    ledger.create(TERMS.cap)
    with ledger.account(TERMS, "a", STEPS, {"data": "x", "clip": 1}) as account:
        account.charge()
    return ledger


def test_a_stage_resumes_where_it_was_charged_and_cannot_overrun(ledger):
    with Ledger(str(ledger.path)).account(TERMS, "a", STEPS, {"data": "x", "clip": 1}) as account:
        assert account.used == 1
        account.charge(2)
        with pytest.raises(UserError, match="forfeited"):
            account.charge()
    assert ledger.mechanisms() == [STEPS]


def test_runs_add_up_and_overspending_is_refused(ledger, command):
    with ledger.account(TERMS, "b", STEPS, {}):
        pass
    with pytest.raises(UserError, match=r"past its cap of 1\.2"), ledger.account(TERMS, "c", STEPS, {}):
        pass
    spent = json.loads(command("budget", f"--ledger={ledger.path}")[1])
    assert spent["epsilon"] == pytest.approx(accounting.epsilon([Gaussian(8.0, 6)], 1e-5), abs=1e-3)
    assert "pinned" not in json.dumps(spent)


@pytest.mark.parametrize(
    ("mechanism", "pinned", "cause"),
    [
        (STEPS, {"data": "y"}, "data"),
        (STEPS, {"clip": 2}, "clip"),
        (Gaussian(9.0, 3), {}, "noise multiplier"),
        (Gaussian(8.0, 3, 0.5), {}, "sampling rate"),
    ],
)
def test_a_change_is_refused_on_resuming(ledger, mechanism, pinned, cause):
    changed = ledger.account(TERMS, "a", mechanism, {"data": "x", "clip": 1} | pinned)
    with pytest.raises(UserError, match=f"the {cause} changed"), changed:
        pass


def test_a_copied_workdir_cannot_use_the_same_steps_at_once(ledger):
    entry = TERMS, "a", STEPS, {"data": "x", "clip": 1}
    with ledger.account(*entry), pytest.raises(Busy), ledger.account(*entry):
        pass


@pytest.mark.parametrize("terms", [Terms("user", 1e-5, 1.2), Terms("record", 1e-5, 0.0)])
def test_the_terms_do_not_change(ledger, terms):
    with pytest.raises(UserError, match="terms do not change"):
        ledger.require_room(terms, [])


@pytest.mark.parametrize("content", ["", "{}", '{"mechanism": {"type": "new"}}'])
def test_a_damaged_charge_is_never_read_as_nothing(ledger, content):
    (ledger.path / "charges/a.json").write_text(content)
    with pytest.raises(UserError, match=r"a\.json"):
        ledger.require_room(TERMS, [STEPS])


def test_only_create_makes_a_ledger(tmp_path, command, refusal):
    ledger = Ledger(str(tmp_path / "ledger"))
    with pytest.raises(UserError, match=r"no ledger at .* --create"), ledger.account(TERMS, "a", STEPS, {}):
        pass
    with pytest.raises(UserError, match="no ledger at"):
        ledger.note_unprotected("a")
    assert "no ledger at" in refusal("budget", f"--ledger={ledger.path}") and not ledger.path.exists()

    made = json.loads(command("budget", f"--ledger={ledger.path}", "--create", "--cap=1.2")[1])
    assert (made["epsilon"], made["cap"], made["unit"]) == (0, 1.2, None)
    assert (tmp_path / "ledger").stat().st_mode & 0o077 == 0
    with ledger.account(TERMS, "a", STEPS, {}):
        assert ledger.terms() == TERMS
    assert "terms do not change" in refusal("budget", f"--ledger={ledger.path}", "--create", "--cap=9")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ledger=new --create --cap=1", "absolute path"),
        ("--ledger={}/new --create", "go together"),
        ("--ledger={}/new --cap=1", "go together"),
        ("--ledger={}/new --create --cap=0", "above 0"),
        ("--ledger={}/new --create --cap=inf", "finite"),
        ("--ledger={} --create --cap=1", "neither empty nor a ledger"),
        ("--create --cap=1", "--ledger"),
        ("--config=smoke --ledger={}/new", "privacy.ledger"),
        ("--config=smoke", "no privacy.epsilon"),
        ("--config.seed=1", "goes with --config"),
    ],
)
def test_a_mistaken_line_makes_nothing(tmp_path, monkeypatch, refusal, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "thesis.tex").write_text("mine")
    assert message in refusal("budget", *(flag.format(tmp_path) for flag in flags.split()))
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_ledger_of_format_1_opens_whole_and_can_be_given_the_cap_that_it_lacks(ledger, command):
    (ledger.path / "ledger.json").write_text(json.dumps({"format": 1, "terms": vars(TERMS) | {"cap": 0.0}}))
    ledger.note_unprotected("b")
    before = json.loads(command("budget", f"--ledger={ledger.path}")[1])
    assert (before["epsilon"], before["unprotected_uses"]) == (pytest.approx(0.79, abs=0.01), 1)
    after = json.loads(command("budget", f"--ledger={ledger.path}", "--create", "--cap=1")[1])
    assert after == before | {"cap": 1}
    with pytest.raises(UserError, match="past its cap of 1"):
        ledger.require_room(ledger.terms(), [STEPS])


def test_a_recipes_cost_is_told_with_no_data_and_charges_nothing(ledger, command):
    settings = {"epsilon": 1, "size": 1000, "delta": 1e-5, "ledger": ledger.path}
    flags = ["--config=synthesis", "--config.stages=label,features", "--config.features.method=histogram"]
    told = json.loads(
        command("budget", *flags, *(f"--config.privacy.{k}={v}" for k, v in settings.items()))[1]
    )
    assert 0.99 < told["epsilon"] <= 1 and list(told["stages"]) == ["features"]
    standing = told["ledger"]
    assert standing["epsilon_before"] < standing["cap"] < standing["epsilon_after"] and not standing["fits"]
    assert ledger.mechanisms() == [STEPS]
