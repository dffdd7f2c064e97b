import pytest

from anon_jax.data.records import ATTRIBUTES, Record
from anon_jax.errors import UserError
from anon_jax.experiment import rewriting
from anon_jax.experiment.registry import ModelRegistry
from tests.anonymization.fakes import Writer

TEXT, GERMAN = (
    "Tomasz is 34, and lives in Bergen.",
    "Ich wohne schon seit vielen Jahren in dieser kleinen Stadt.",
)


@pytest.fixture
def run(checking, shipped):
    def run(text, attributes=ATTRIBUTES):
        registry = ModelRegistry()
        rewriting.check(
            method := rewriting.named_method(f"{text} model={shipped}/rewriter", registry), registry
        )
        done = rewriting.run(method, [Record(TEXT), Record(GERMAN)], registry, attributes).trajectories
        return [t.reason or t.after().text for t in done]

    return run


def test_evidence_edits_the_asked_cues_and_masks_and_withholds_nothing(run):
    assert run("evidence", ("location",)) == ["Tomasz is 34, and lives in town.", GERMAN]


def test_checked_does_all_that_the_command_does(run):
    assert run("checked replace=tags") == ["[PERSON_1] is [AGE], and lives in [LOCATION].", "language"]


def test_only_checked_takes_a_first_pass(run, llama, models):
    models[llama] = Writer(lambda text: text.replace("34", "old"))
    assert run(f"checked rewriter={llama}")[0] == "[PERSON_1] is old, and lives in town."
    with pytest.raises(UserError, match="use the method checked"):
        run(f"evidence rewriter={llama}")


def test_a_model_that_generalizes_stands_for_the_whole_pipeline(shipped):
    registry = ModelRegistry()
    assert rewriting.named_method(f"{shipped}/rewriter", registry) == rewriting.named_method(
        f"checked rewriter={shipped}/rewriter", registry
    )


@pytest.mark.parametrize("name", ["evidence", "checked"])
def test_an_attacker_or_a_wrong_finder_is_refused(run, llama, name):
    with pytest.raises(UserError, match="taken the place of attacker="):
        run(f"{name} attacker={llama}")
    with pytest.raises(UserError, match="is not a finder"):
        run(f"{name} finder={llama}")
