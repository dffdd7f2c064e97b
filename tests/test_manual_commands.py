"""Every command line and override in the manual parses against today's flags and keys. Nothing is run."""

import contextlib
import re
import shlex
import string
import sys
from pathlib import Path

import pytest
from absl import flags

from anon_jax.cli import common, main
from anon_jax.errors import UserError
from anon_jax.experiment import config, sweep

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
RECIPES = [
    path.stem for path in sorted(ROOT.glob("configs/**/*.py")) if path.stem not in ("__init__", "base")
]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
LOOP = re.compile(r"for (\w+) in ([^;]+); do(.*?)\bdone\b", re.DOTALL)


def blocks(text, language):
    return "".join(body for found, body in FENCED.findall(text) if found == language)


def unrolled(loop):
    name, values, body = loop.groups()
    return "".join(string.Template(body).safe_substitute({name: value}) for value in values.split())


def command_lines(text):
    """What follows `anon-jax`, or a launcher's `--`, in the page's shell blocks. A [usage] line is none."""
    script = LOOP.sub(unrolled, blocks(text, "sh").replace("\\\n", " "))
    for line in re.findall(r"(?:\banon-jax|^launch/\w+\.sh (?!\[).*? --) (.*)", script, re.MULTILINE):
        words = shlex.split(line, comments=True)
        ends = [i for i, word in enumerate(words) if word in ("|", "&&", "&") or word.startswith((">", "<"))]
        yield words[: min(ends, default=None)]


def inline_code(text):
    return [" ".join(code.split()) for code in re.findall(r"`([^`]+)`", FENCED.sub("", text))]


def build_config(values):
    """Takes the place of a command's work."""
    if "grid" in values and ("sweep" not in values or values.sweep):
        grid = sweep.parse_grid(values.grid)
        points = sweep.points(values.config, common.overrides(values), grid, values.seeds)
        assert all(point.recipe for point in points)
    elif "config" in values and values.config:
        config.load(values.config, common.overrides(values))


def some_recipe_takes(key, value):
    for recipe in RECIPES:
        with contextlib.suppress(UserError):
            return config.load(recipe, {key: value})
    return None


@pytest.fixture(params=PAGES, ids=lambda page: page.stem)
def text(request, tmp_path, monkeypatch):
    """A page, whose Python is saved as mine.py."""
    text = request.param.read_text()
    (tmp_path / "mine.py").write_text(blocks(text, "python"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("mine", None)
    yield text
    sys.modules.pop("mine", None)


def test_each_command_line_parses(text, command, monkeypatch):
    for module in main.COMMANDS.values():
        monkeypatch.setattr(module, "run", build_config)
    for line in command_lines(text):
        status, _, err = command(*line)
        assert status == 0, f"{shlex.join(line)}: {err}"


def test_each_command_in_a_sentence_has_its_flags(text):
    for code in inline_code(text):
        if found := re.match(r"anon-jax ([a-z]+)", code):
            main.COMMANDS[found[1]].define(values := flags.FlagValues())
            assert set(re.findall(r" --(\w+)", code)) <= {*values, "help"}, code


def test_each_override_in_a_sentence_fits_a_recipe(text):
    for code in inline_code(text):
        for key, value in re.findall(r"--config\.([a-z][\w.]*)=('[^']*'|\S*)", code):
            assert some_recipe_takes(key, value.strip("'")), code


def test_a_wrong_line_would_be_noticed():
    page = "`--config.sft.step=2`\n```sh\nlaunch/gpu.sh --gpus=0 -- \\\n  train --config=x > log\n```\n"
    assert [*command_lines(page)] == [["train", "--config=x"]]
    assert inline_code(page) == ["--config.sft.step=2"]
    assert some_recipe_takes("sft.steps", "2") and not some_recipe_takes("sft.step", "2")
