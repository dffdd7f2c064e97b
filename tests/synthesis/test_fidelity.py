import math

import numpy as np
import pytest

from anon_jax.experiment.stages.synthesis.fidelity import page
from anon_jax.reports import markdown
from anon_jax.synthesis import fidelity
from anon_jax.synthesis.schema import Field
from tests import figures

FIELDS = (Field("injury", ("cut", "burn", "other")),)


def word(position):
    return lambda texts, fields: [{"injury": text.split()[position]} for text in texts]


def sample(first, last):
    """Cuts and burns are requested in turn. The labeller reads the first word, and the judge the last."""
    asked = ["cut", "burn"] * 10
    return fidelity.TextSet([f"{first or a} {last or a}" for a in asked], [{"injury": a} for a in asked])


SETS = {fidelity.REAL: sample("", ""), "<b>gamed": sample("", "other")}


@pytest.fixture(scope="module")
def report():
    rng = np.random.default_rng(0)
    tools = fidelity.Tools(lambda texts: rng.normal(size=(len(texts), 4)), word(-1), word(0), None)
    return fidelity.measure(sample("", ""), SETS, FIELDS, "", tools)


def test_text_that_pleases_only_the_rewarding_extractor_scores_badly(report):
    judged, labelled = (
        figures.of(report.to_json(), g)["<b>gamed"] for g in (fidelity.MAIN, fidelity.LABELLED)
    )
    assert [judged[key] for key in ("ifacc", "d_js")] == [0, pytest.approx(math.sqrt(math.log(2)))]
    assert [labelled[key] for key in ("ifacc", "d_js")] == [1, 0]
    assert (judged["feature_error"], labelled["ifacc_floor"]) == (0, 0.5)


def test_the_page_adds_shares_plots_and_samples_to_the_two_readings(report):
    assert markdown.render(report).count("| method") == 2
    assert report.column("Share of texts by injury", "is other")["<b>gamed"].value == 1
    html = page(report, SETS).decode()
    assert (
        (html.count("<table>"), html.count("<img")) == (3, 2) and "burn other" in html and "<b>" not in html
    )


def test_synthetic_sets_are_compared_on_the_same_draws():
    def embed(texts):
        return np.array([["other" in text, "other" not in text] for text in texts], float)

    tools = fidelity.Tools(embed, word(-1), word(0), None)
    sets = SETS | {"good": sample("", ""), "its copy": sample("", "")}
    report = fidelity.measure(sample("", ""), sets, FIELDS, "", tools)
    mauve, distance = (report.column(fidelity.DIFFERENCES, key) for key in ("mauve", "d_js"))
    assert list(mauve) == ["good minus <b>gamed", "its copy minus <b>gamed", "its copy minus good"]
    assert mauve["good minus <b>gamed"].low > 0 > distance["good minus <b>gamed"].high
    assert distance["good minus <b>gamed"].value == pytest.approx(-math.sqrt(math.log(2)))
    assert report.column(fidelity.MAIN, "d_js")["good"].high > 0 == distance["its copy minus good"].high
