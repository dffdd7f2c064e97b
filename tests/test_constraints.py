"""constraints.txt against setup.py. If these fail, run the command in the header of constraints.txt."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parent.parent


def read(name):
    lines = (line.partition("#")[0].strip() for line in (ROOT / name).read_text().splitlines())
    return [Requirement(line) for line in lines if line]


@pytest.fixture
def requirements(monkeypatch):
    setup = {}
    setuptools = SimpleNamespace(setup=setup.update, find_packages=lambda include: [])
    monkeypatch.setitem(sys.modules, "setuptools", setuptools)
    runpy.run_path(str(ROOT / "setup.py"))
    groups = [setup["install_requires"], *setup["extras_require"].values()]
    return [Requirement(line) for group in groups for line in group] + read("launch/requirements.in")


def test_the_lock_holds_only_exact_public_versions():
    for pin in read("constraints.txt"):
        assert not pin.extras and not pin.url, pin
        (specifier,) = pin.specifier
        assert specifier.operator == "==" and not Version(specifier.version).local, pin


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_the_lock_pins_every_requirement_within_its_range(requirements, python):
    environment = {"python_version": python, "python_full_version": f"{python}.0"}
    versions = {}
    for pin in read("constraints.txt"):
        if not pin.marker or pin.marker.evaluate(environment):
            versions.setdefault(canonicalize_name(pin.name), []).extend(s.version for s in pin.specifier)
    for requirement in requirements:
        if not requirement.marker or requirement.marker.evaluate(environment):
            pinned = versions.get(canonicalize_name(requirement.name), [])
            assert len(pinned) == 1 and pinned[0] in requirement.specifier, (
                f"{requirement}: locked at {pinned}"
            )
