"""What methods, attackers and tasks read and load, for the stages that run them to declare."""

from typing import Any

from anon_jax.anonymization.methods.searched import Searched
from anon_jax.anonymization.methods.stored import Stored
from anon_jax.anonymizer.methods import FINDER, Evidence
from anon_jax.experiment import specs, task_benchmark
from anon_jax.experiment.graph import Graph, Kind, Load, Product, Read, Role, Use


def method_reads(text: str, earlier: Graph, use: Use) -> list[Read]:
    """What a method brings to the texts that it is given: stored rewrites, prompts, or a teacher's memory."""
    method, reads = specs.method(text), []
    if isinstance(method, Stored):
        reads.append(earlier.file(method.path, use))
    if isinstance(method, Searched):
        reads.append(earlier.file(method.prompts, use, Product.PROMPTS))
    if memory := getattr(method, "memory", ""):
        reads.append(earlier.file(memory, use, Product.MEMORY))
    return reads


def method_loads(text: str, earlier: Graph, default: Load) -> list[Load]:
    """A model's name stands for itself. Only its files tell whether the shipped adapters will run with it."""
    method = specs.method(text)
    if method is None:
        return [earlier.model(text, default)]
    found = loads(text, method, earlier, default)
    if (
        isinstance(method, Searched)
        and not method.model
        and method.prompts in earlier.producers(Product.PROMPTS)
    ):
        found.append(earlier[method.prompts].loads[0])  # The search's rewriter, which it declares first.
    return found


def task_loads(text: str, earlier: Graph, default: Load) -> list[Load]:
    """`default` takes any role that the task leaves empty."""
    return [default, *loads(text, task_benchmark.parse(text), earlier, default)]


def rewarding_loads(text: str, earlier: Graph, default: Load) -> list[Load]:
    """For a stage that optimizes a task's score."""
    found, task = task_loads(text, earlier, default), task_benchmark.parse(text)
    if hasattr(task, "attacker"):
        found.append(earlier.model(task.attacker, default).playing(Role.GIVES_REWARD))
    return found


def loads(text: str, settings: Any, earlier: Graph, default: Load) -> list[Load]:
    """For the method, attacker or task that `text` was parsed into."""
    found = [earlier.model(name, default) for name in specs.models(settings)]
    for key in getattr(settings, "scorers", ()):
        found.append(earlier.model(getattr(settings, key), default).playing(Role.NEEDS_WEIGHTS))
    if isinstance(settings, Evidence):
        found.append(earlier.model(settings.finder or FINDER, default, Kind.FINDER))
    found += [Load(name, Kind.ENCODER) for name in specs.encoders(settings)]
    if not type(settings).__module__.startswith("anon_jax."):
        found.append(Load(text.split()[0], Kind.PLUGIN))
    return found
