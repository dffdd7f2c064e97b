import json
import re
import shutil
import types
from pathlib import Path

import pytest

from anon_jax.errors import UserError
from anon_jax.experiment import sweep_report
from anon_jax.experiment.workdir import Workdir
from anon_jax.reports import html, markdown, plots, stored
from anon_jax.reports.table import Report
from tests import figures

OLD = Path(__file__).parent / "format_1"
ODD = "a | <b> $\\b{$ [x](y)"


@pytest.fixture
def report():
    report = Report(ODD, subject=ODD, notes=[ODD])
    report.add("main", {ODD: {"privacy": {"value": 0.5, "low": 0.25, "high": 0.75}, "utility": 1}}, [ODD])
    report.add("main", {"other": {"privacy": None, "withheld": 0.1}})
    report.add(ODD, {"other": {"rare": 3}}, is_detail=True)
    return report


def test_markdown_has_a_line_for_each_method_and_leaves_out_detail(report):
    text = markdown.render(report)
    titles, _, first, second = (
        [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        for line in text.splitlines()
        if line.startswith("|")
    )
    assert titles == ["method", "privacy", "utility", "withheld"]
    assert first == [r"a \| \<b> \$\\b{\$ [x\](y)", "0.50 [0.25, 0.75]", "1.00", "-"]
    assert second == ["other", "-", "-", "10%"] and " <b>" not in text


def test_html_holds_every_group_and_keeps_text_as_text(report):
    texts = [{"text": "<b>old", "leaks": [], "rewrites": {ODD: "<b>new", "other": None}}]
    page = html.render(report, {ODD: plots.trade_off(report, "utility", "privacy")}, texts).decode()
    assert "<td>3.00</td>" in page and "<ins>new</ins>" in page and "<em>withheld</em>" in page
    assert "<b>" not in page and "holds original texts" in page


def test_a_report_is_read_back_whole_or_refused(report, tmp_path):
    (path := tmp_path / "report.json").write_text(json.dumps(report.to_json()))
    assert stored.read(path) == report
    for content, message in (({"format": 3}, "upgrade"), ({"format": 2}, "whole"), ({"format": 1}, "whole")):
        path.write_text(json.dumps(content))
        with pytest.raises(UserError, match=message):
            stored.read(path)


def test_an_old_evaluation_gains_plain_accuracy():
    report = stored.read(OLD / "evaluate.json")
    attack, utility = figures.of(report.to_json())["sft"], figures.of(report.to_json(), "Utility")["sft"]
    assert attack["attack_accuracy"] == (30 * 0.5 + 10 * 0.7) / 40 and report.subject == "sft"
    assert report.column("Attacker: m", "exposed_accuracy")["sft"][3:] == (0.5, 0.3, 0.7)
    assert [utility[key] for key in ("rouge1", "age_left", "tokens_read")] == [0.8, 1, 90]
    assert figures.of(report.to_json(), "Judge: j")["sft"]["meaning"] == 7
    assert "gave a reward" in markdown.render(report)


@pytest.mark.parametrize(("name", "metric", "value"), [("assess", "rouge1", 0.9), ("fidelity", "mauve", 0.6)])
def test_other_old_reports_show(name, metric, value):
    report = stored.read(OLD / f"{name}.json")
    assert figures.of(report.to_json())[report.subject][metric] == value
    assert f"{value:.2f}" in markdown.render(report)


def test_a_sweep_joins_seeds_and_old_reports_and_plots_curves(report, tmp_path):
    def workdir(point):
        return Workdir(str(tmp_path / point.name))

    recipe = types.SimpleNamespace(stages=["sft", "evaluate", "assess", "fidelity", "new"])
    points = [
        types.SimpleNamespace(name=str(seed), values={"instruction": text, "seed": seed}, recipe=recipe)
        for seed, text in enumerate([ODD, ODD, "c"])
    ]
    for point, loss in zip(points, (1.0, 3.0), strict=False):
        folder = workdir(point).path
        for stage in ("sft", "evaluate", "assess", "private/fidelity", "new"):
            (folder / stage).mkdir(parents=True)
        for stage in ("evaluate", "assess", "private/fidelity"):
            shutil.copy(OLD / f"{Path(stage).name}.json", folder / stage / "report.json")
        (folder / "new/report.json").write_text(json.dumps(report.to_json()))
        (folder / "sft/metrics.jsonl").write_text('{"step": 1, "loss": 9}\n{"step": 2, "loss": 8}\n')
        (folder / "sft/validation.jsonl").write_text(json.dumps({"step": 2, "loss": loss}) + "\n")
    sweep = types.SimpleNamespace(points=points, path=tmp_path, results=tmp_path, workdir=workdir)
    sweep.is_finished, sweep.failure = (lambda point: point.name != "2"), (lambda point: "no memory")

    results = sweep_report.Results(sweep)
    means = {
        (row.group, row.metric): row[3:] for row in results.over_seeds().rows if row.method != "instruction=c"
    }
    assert means["sft", "last_validation_loss"] == pytest.approx((2, 2 - 2**0.5, 2 + 2**0.5))
    wanted = {("evaluate", "attack_accuracy"): 0.55, ("evaluate", "rouge1"): 0.8, ("assess", "privacy"): 0.4}
    wanted |= {("fidelity", "mauve"): 0.6, ("new", "privacy"): 0.5, ("Runs", "finished"): 2}
    assert {key: means[key][0] for key in wanted} == wanted
    assert [(c.title, c.steps, c.values) for c in results.curves[:2]] == [
        ("sft: training loss", [1, 2], [9, 8]),
        ("sft: validation loss", [2], [1]),
    ]
    sweep_report.write(sweep)
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [r["value"] for r in rows if (r["point"], r["stage"]) == (1, "new")] == [0.5, 1, 0.1, 3]
    assert "Point 2 failed: no memory" in (tmp_path / "results.md").read_text()
    assert all((tmp_path / f"{n}.png").read_bytes().startswith(b"\x89PNG") for n in ("results", "curves"))
