"""A user's reward, task or method may import any of these modules before any other."""

import subprocess
import sys

import pytest

EACH_FIRST = """
import importlib, pkgutil, sys
import anon_jax.anonymization as package

names = [module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
for name in names:
    for loaded in [loaded for loaded in sys.modules if loaded.startswith(package.__name__)]:
        del sys.modules[loaded]
    importlib.import_module(name)
print(len(names))
"""


@pytest.mark.slow
def test_each_module_of_anonymization_can_be_imported_first():
    done = subprocess.run([sys.executable, "-c", EACH_FIRST], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 50
