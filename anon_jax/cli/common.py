"""Flags that several commands share."""

from typing import Any

from absl import flags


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

    def model(self) -> None:
        self.add("model", None, "A hub name, a Hugging Face folder or a workdir.")

    def dtype(self) -> None:
        self.add("dtype", "float32", "float32 or bfloat16.")

    def files(self) -> None:
        self.add("input", None, "The file to read, or - for standard input.")
        self.add("output", "-", "The file to write, or - for standard output.")
