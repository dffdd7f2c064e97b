"""The manual's examples work as they are printed."""

import json
import math
import re
import shlex
import types
from pathlib import Path

import pytest
from absl import flags

from anon_jax.anonymization import utility
from anon_jax.cli import main
from anon_jax.experiment import sections
from tests import figures

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "third_party/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"\banon-jax (.*)", lines)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_flag_and_link_exists(page):
    for name, *arguments in commands(page):
        main.COMMANDS[name].define(values := flags.FlagValues())
        used = {re.match(r"--(\w+)", word)[1] for word in arguments if word.startswith("--")}
        assert used <= set(values)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_adding_a_reward_a_task_and_a_method(command, tmp_path, monkeypatch):
    page = ROOT / "docs/extending.md"
    (tmp_path / "mine.py").write_text("\n".join(blocks(page, "python")))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    rater = types.SimpleNamespace(score=lambda prompts, options: [(0.0, -math.log(9))])
    context = types.SimpleNamespace(model={"untrained": rater}.get)
    polite = sections.RewardTermSection("mine.py:Politeness temperature=2").settings
    assert polite([None], ["Please."], context) == pytest.approx([0.75])
    assert sections.RewardTermSection("mine:brevity").settings([None], ["word " * 50], None) == [0.5]
    _, out, _ = command(*commands(page)[-1], "--output=-")
    before, after = (row["privacy"] for row in figures.of(json.loads(out)).values())
    assert before < after == 1


@pytest.mark.real_weights
def test_the_readmes_first_example(command, tmp_path):
    page = ROOT / "README.md"
    before, after = (line.partition(":")[2].strip() for line in blocks(page, "text")[0].splitlines()[:2])
    (tmp_path / "notes.txt").write_text(before)
    line = [word.replace("notes.txt", f"{tmp_path}/notes.txt") for word in commands(page)[0]]
    status, out, _ = command(*line)
    # Rounding differs between machines, and can turn a close choice of word.
    assert status == 0 and utility.rouge1(after, out) > max(0.85, utility.rouge1(after, before))
