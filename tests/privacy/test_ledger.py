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
