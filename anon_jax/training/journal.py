"""A stage's record on disk: metrics, validation figures and sample outputs, each a JSON Lines file."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import tensorboardX
from etils import epath

_FILES = ("metrics", "validation", "samples")


class Journal:
    def __init__(self, directory: epath.Path, next_step: int):
        """Drops rows from `next_step` on. They followed the last checkpoint, and will be written again."""
        self._paths = {name: directory / f"{name}.jsonl" for name in _FILES}
        for path in self._paths.values():
            if path.exists():
                whole_lines = path.read_text().split("\n")[:-1]  # A kill can leave half a line.
                kept = path.with_suffix(".tmp")
                kept.write_text("".join(f"{x}\n" for x in whole_lines if json.loads(x)["step"] < next_step))
                kept.replace(path)
        self._events = tensorboardX.SummaryWriter(str(directory), purge_step=next_step)

    def scalars(self, file: str, step: int, values: Mapping[str, float]) -> None:
        self.rows(file, step, [values])
        for name, value in values.items():
            self._events.add_scalar(f"{file}/{name}", value, step)

    def rows(self, file: str, step: int, rows: Iterable[Mapping[str, Any]]) -> None:
        with self._paths[file].open("a") as out:
            out.writelines(json.dumps({"step": step, **row}) + "\n" for row in rows)

    def close(self) -> None:
        self._events.close()
