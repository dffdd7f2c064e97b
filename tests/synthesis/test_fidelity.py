import math

import numpy as np
import pytest

from anon_jax.experiment import fidelity_report
from anon_jax.synthesis import fidelity
from anon_jax.synthesis.schema import Field

FIELDS = (Field("injury", ("cut", "burn", "other")),)


def word(position):
    return lambda texts, fields: [{"injury": text.split()[position]} for text in texts]


def sample(first, last):
    """Cuts and burns are requested in turn. The labeller reads the first word, and the judge the last."""
    asked = ["cut", "burn"] * 10
    return fidelity.Sample([f"{first or a} {last or a}" for a in asked], [{"injury": a} for a in asked])


@pytest.fixture(scope="module")
def report():
    rng = np.random.default_rng(0)
    tools = fidelity.Tools(lambda texts: rng.normal(size=(len(texts), 4)), word(-1), word(0), None)
    sets = {fidelity.REAL: sample("", ""), "<b>gamed": sample("", "other")}
    measured = fidelity.measure(sample("", ""), sets, FIELDS, "", tools)
    return measured | {"encoder": "e", "context": 8, "extractor": "x", "is_insider": False}


def test_text_that_pleases_only_the_rewarding_extractor_scores_badly(report):
    gamed = report["sets"]["<b>gamed"]
    assert [gamed[key]["value"] for key in ("ifacc", "d_js")] == [0, pytest.approx(math.sqrt(math.log(2)))]
    assert [gamed["as_labelled"][key]["value"] for key in ("ifacc", "d_js")] == [1, 0]
    assert (gamed["feature_error"], gamed["as_labelled"]["ifacc_floor"]) == (0, 0.5)


def test_the_report_keeps_the_two_readings_apart(report):
    judged, labelled = fidelity_report.tables(report).values()
    assert (judged[1]["IFAcc"][:5], labelled[1]["IFAcc"][:5]) == ("0.000", "1.000")
    page = fidelity_report.page(report).decode()
    assert page.count("<table>") == 2 and "<b>" not in page
