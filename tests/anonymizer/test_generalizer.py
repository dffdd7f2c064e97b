import re

import numpy as np
import pytest

from anon_jax.anonymization.rewriter import GENERALIZING
from anon_jax.anonymizer import faithfulness
from anon_jax.anonymizer.hiding import Hiding
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.inference.language_model import Completion
from tests.anonymization.fakes import Generalizing
from tests.anonymizer.building import edited, rewriting

TEXT = (
    "I never paid 12 for *warm* bread in Bergen with [PERSON_1], though my old friends often sell it cheaply."
)
GOOD, TAGGED = TEXT.replace("Bergen", "town"), TEXT.replace("Bergen", "[LOCATION]")
FAULTS = [
    ("markup", ""),
    ("markup", GOOD.replace("*", "")),
    ("markup", GOOD.replace("town", "{town}")),
    ("markup", GOOD.replace("PERSON_1", "PERSON_2")),
    ("markup", GOOD.replace("town", "[LOCATION] today")),
    ("markup", GOOD.replace(" though", "\nthough")),
    ("negation", GOOD.replace("never ", "")),
    ("negation", GOOD.replace("often", "don’t often")),
    ("number", GOOD.replace("12", "some")),
    ("invented", GOOD.replace("town", "Lima")),
    ("invented", GOOD.replace("town", "town 7")),
    ("invented", GOOD.replace("town", "my husband's town")),
    ("invented", GOOD.replace("town", "a big, grey, wet, cold, busy, steep, noisy, windy, dull port town")),
    ("lost", "I never 12 *warm* [PERSON_1]."),
    ("repeats", GOOD.replace("town", "town town")),
    ("repeats", GOOD.replace("town", "my old friends")),
]


@pytest.mark.parametrize(("fault", "draft"), [(None, GOOD), *FAULTS])
def test_an_unfaithful_draft_gives_way_to_a_tag(fault, draft):
    assert faithfulness.fault(TEXT, [re.search("Bergen", TEXT).span()], draft) == fault
    assert edited(rewriting(Generalizing(lambda _: draft)), TEXT) == (TAGGED if fault else GOOD)


@pytest.mark.parametrize(
    "draft",
    [
        GOOD.replace("town", "bergen"),  # The finder misses it in lower case.
        GOOD.replace("town", "the fjord"),
        GOOD.replace("town", "the moon"),
        [GOOD.replace("town", "the fjord"), GOOD.replace("town", "blorp")],
        Completion(GOOD, False, log_probs=np.zeros(1)),
    ],
    ids=["copies", "leaks", "unsound", "garbled sample", "cut off"],
)
def test_a_faithful_draft_can_still_be_refused(draft):
    assert edited(rewriting(Generalizing(lambda _: draft)), TEXT) == TAGGED


def test_a_marked_number_or_negation_may_go():
    assert faithfulness.fault("I am 34 now.", [(5, 7)], "I am older now.") is None
    assert faithfulness.fault("I am not married.", [(5, 16)], "I am fine.") is None


def test_a_sound_greedy_draft_is_taken_without_sampling():
    model = Generalizing(lambda _: [f" {GOOD}\n", GOOD.replace("town", "it")])
    assert edited(rewriting(model), TEXT) == GOOD and len(model.prompts) == 1
    assert model.prompts == [GENERALIZING.prompt(TEXT.replace("Bergen", "{Bergen}"))]


def test_after_a_refusal_each_sentence_takes_its_likeliest_sound_sample():
    fillers = {
        "live": ["Lima", "a small town", "town"],
        "row": ["it", "a"],
        "met": ["Lima", "blorp blorp", "people"],
    }

    def edit(text):
        return [re.sub(r"\{.*\}", filler, text) for filler in fillers[text.split()[1]]]

    text = "I live in Bergen. We row past Bergen. I met surgeons."
    assert edited(rewriting(Generalizing(edit)), text) == "I live in town. We row past it. I met people."


@pytest.mark.parametrize(
    ("samples", "chosen"),
    [
        (["a town"], "a town"),
        (["the moon"], "a village"),
        (["blorp"], "a village"),
        (["a very very small town"], "a village"),
    ],
)
def test_a_doubted_draft_gives_way_only_to_a_better_sample(samples, chosen):
    model = Generalizing(lambda _: [f"I live in {place}." for place in ("a village", *samples)])
    model.generate = with_log_probs(model.generate, lambda text: -100.0 * ("very" in text))
    assert edited(rewriting(model), "I live in Bergen.") == f"I live in {chosen}."


def with_log_probs(generate, of_text):
    def changed(*arguments, **options):
        done = generate(*arguments, **options)
        return [Completion(c.text, True, log_probs=np.array([of_text(c.text)])) for c in done]

    return changed


@pytest.mark.parametrize(("place", "expected"), [("a village", "the port"), ("town", "town")])
def test_a_faint_mark_stays_rather_than_take_a_doubted_draft(place, expected):
    faint = "the port", "location", (Hiding.named().threshold + Hiding.named().limit) / 2
    built = rewriting(Generalizing(lambda _: f"I live in {place}."), faint)
    assert edited(built, "I live in the port.") == f"I live in {expected}."


def test_only_sure_content_words_that_stand_nowhere_unmarked_are_banned():
    doubtful = "wet", "location", (Hiding.named().threshold + Hiding.named().limit) / 2
    built = rewriting(model := Generalizing(), doubtful, ("the ", "location", 1.0))
    edited(built, "Last night I was the night nurse, in wet Bergen.")
    assert model.banned[0] == ["nurse", "Bergen"]


def test_a_random_model_runs_and_leaves_a_tag(llama):
    assert edited(rewriting(ModelRegistry().local_model(str(llama))), "Hi. I am in Bergen.") == (
        "Hi. I am in [LOCATION]."
    )


def test_a_word_that_stood_unmarked_does_not_refuse_a_draft():
    built = rewriting(None, ("harbour(?= in town)", "location", 1.0))
    assert edited(built, "I like the harbour in Bergen.") == "I like the harbour in town."
