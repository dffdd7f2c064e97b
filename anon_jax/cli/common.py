"""Flags that several commands share."""

import logging
from typing import Any

from absl import flags

from anon_jax.errors import require

_OVERRIDE = "config."


class Flags:
    """Defines flags on one command's own set, rather than on absl's global one."""

    def __init__(self, values: flags.FlagValues, module: str):
        self._options: dict[str, Any] = {"flag_values": values, "module_name": module}

    def add(self, name: str, default: Any, help: str) -> None:
        """The default gives the type. None makes a required string."""
        parsers = {
            int: flags.IntegerParser,
            float: flags.FloatParser,
            list: flags.ListParser,
        }
        if isinstance(default, bool):
            flags.DEFINE_flag(flags.BooleanFlag(name, default, help), **self._options)
            return
        parser = parsers.get(type(default), flags.ArgumentParser)()
        serializer = flags.CsvListSerializer(",") if isinstance(default, list) else flags.ArgumentSerializer()
        flags.DEFINE(
            parser, name, default, help, serializer=serializer, required=default is None, **self._options
        )

    def repeated(self, name: str, help: str) -> None:
        flags.DEFINE_multi_string(name, [], help, **self._options)

    def config(self) -> None:
        self.add("config", None, "A recipe's name, such as smoke, quickstart or pod, or a Python file.")

    def hosts(self) -> None:
        self.add("distributed", False, "Join the other hosts of a Slurm job, TPU pod or GKE job.")
        self.add("coordinator", "", "Or join them by hand: the first host's HOST:PORT.")
        self.add("processes", 0, "With --coordinator: how many take part.")
        self.add("process_id", 0, "With --coordinator: which this is, from 0.")

    def model(self) -> None:
        self.add("model", None, "A preset, a hub name, a Hugging Face folder or a workdir.")

    def prompts(self) -> None:
        self.add("prompts", "", "The file of prompts that a search left.")
        self.add("point", "best", "With --prompts: best, seed, or a number in the search's plot.")

    def remote(self) -> None:
        self.add(
            "allow_remote", [], "Servers off this machine that may be sent your text, by host or URL#MODEL."
        )

    def dtype(self) -> None:
        self.add("dtype", "float32", "float32 or bfloat16.")
        self.add("int8", False, "Hold language models' weights in 8 bits, to save memory.")

    def files(self) -> None:
        self.add("input", None, "The file to read, or - for standard input.")
        self.add("output", "-", "The file to write, or - for standard output.")


def define_overrides(values: flags.FlagValues, arguments: list[str]) -> None:
    """The keys depend on the recipe, so each override that was typed becomes a flag."""
    for name in dict.fromkeys(a[2:].partition("=")[0] for a in arguments if a.startswith(f"--{_OVERRIDE}")):
        Flags(values, __name__).add(name, None, "An override.")


def overrides(values: flags.FlagValues) -> dict[str, str]:
    return {
        name.removeprefix(_OVERRIDE): getattr(values, name) for name in values if name.startswith(_OVERRIDE)
    }


def typed(values: flags.FlagValues) -> list[str]:
    """The flags that were given, as arguments for another process."""
    arguments = []
    for flag in (values[name] for name in values if values[name].present):
        repeats = flag.value if isinstance(flag, flags.MultiFlag) else None
        arguments += [f"--{flag.name}={value}" for value in repeats] if repeats else [flag.serialize()]
    return arguments


def is_distributed(values: flags.FlagValues) -> bool:
    by_hand = values["processes"].present or values["process_id"].present
    require(values.coordinator or not by_hand, "--processes and --process_id go with --coordinator")
    return bool(values.distributed or values.coordinator)


def join_hosts(values: flags.FlagValues) -> None:
    from anon_jax.runtime import hosts

    if is_distributed(values):
        hosts.join(values.coordinator, values.processes, values.process_id)
    if not hosts.is_leader():
        logging.getLogger("anon_jax").setLevel(logging.WARNING)
