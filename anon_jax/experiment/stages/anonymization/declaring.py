"""What methods, attackers, tasks and reward terms read and load, for the stages that run them to declare."""

from anon_jax.anonymization.methods.searched import Searched
from anon_jax.anonymization.methods.stored import Stored
from anon_jax.anonymizer.methods import Evidence
from anon_jax.experiment import sections
from anon_jax.experiment.graph import Graph, Kind, Load, Product, Read, Role, Use
from anon_jax.experiment.schema import Section


def method_reads(section: sections.MethodSection, earlier: Graph, use: Use) -> list[Read]:
    """What a method brings to the texts that it is given: stored rewrites, prompts, or a teacher's memory."""
    method, reads = section.settings, []
    if isinstance(method, Stored):
        reads.append(earlier.file(method.path, use))
    if isinstance(method, Searched):
        reads.append(earlier.file(method.prompts, use, Product.PROMPTS))
    if memory := getattr(method, "memory", ""):
        reads.append(earlier.file(memory, use, Product.MEMORY))
    return reads


def method_loads(section: sections.MethodSection, earlier: Graph, default: Load) -> list[Load]:
    """A model's name stands for itself. Only its files tell whether the shipped adapters will run with it."""
    method = section.settings
    if method is None:
        return [earlier.model(str(section), default)]
    found = loads(section, earlier, default)
    if (
        isinstance(method, Searched)
        and not method.model
        and method.prompts in earlier.producers(Product.PROMPTS)
    ):
        found.append(earlier[method.prompts].loads[0])  # The search's rewriter, which it declares first.
    return found


def task_loads(task: sections.TaskSection, earlier: Graph, default: Load) -> list[Load]:
    """`default` takes any role that the task leaves empty."""
    return [default, *loads(task, earlier, default)]


def rewarding_loads(task: sections.TaskSection, earlier: Graph, default: Load) -> list[Load]:
    """For a stage that optimizes a task's score."""
    found = task_loads(task, earlier, default)
    if hasattr(task.settings, "attacker"):
        found.append(earlier.model(task.settings.attacker, default).playing(Role.GIVES_REWARD))
    return found


def loads(section: Section, earlier: Graph, default: Load) -> list[Load]:
    settings = section.settings
    found = [earlier.model(name, default) for name in sections.models(settings)]
    for key in getattr(settings, "scorers", ()):
        found.append(earlier.model(getattr(settings, key), default).playing(Role.NEEDS_WEIGHTS))
    if isinstance(settings, Evidence):
        found += [earlier.model(name, default, Kind.CLASSIFIER) for name in settings.classifiers()]
    found += [Load(name, Kind.ENCODER) for name in sections.encoders(settings)]
    if section.is_plugin:
        found.append(Load(section.kind, Kind.PLUGIN))
    return found
