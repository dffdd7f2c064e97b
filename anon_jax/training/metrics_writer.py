"""A stage's record: metrics, validation figures and sample outputs, each a JSON Lines file."""

import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from etils import epath
from tensorboardX import event_file_writer, summary
from tensorboardX.proto import event_pb2

from anon_jax.runtime import hosts, storage

_FILES = ("metrics", "validation", "samples")
_UPLOAD_SECONDS = 60


class MetricsWriter:
    """Only the leader writes. An object in a bucket cannot grow, so it is written locally and uploaded."""

    def __init__(self, directory: epath.Path, done: int, timed: bool = True):
        """Drops the rows that followed the checkpoint of step `done`, its own validation among them."""
        self._directory, self._events, self._uploaded = directory, None, time.monotonic()
        self._clock = time.time if timed else float
        self._staging = tempfile.TemporaryDirectory() if storage.is_remote(directory) else None
        self._folder = Path(self._staging.name if self._staging else directory)
        if hosts.is_leader():
            for name in (f"{file}.jsonl" for file in _FILES):
                next_step = done + (name == "metrics.jsonl")
                if (directory / name).exists():
                    kept = [row for row in storage.read_lines(directory / name) if row["step"] < next_step]
                    storage.write(self._folder / name, storage.as_lines(kept))
            # SummaryWriter writes from a thread, whose death on a full disk would leave the run hanging.
            self._events = event_file_writer.EventsWriter(str(self._folder / "events"))
            self._event(
                done + 1 if done else 0, session_log={"status": "START"}
            )  # TensorBoard drops the rest.

    def scalars(self, file: str, step: int, values: Mapping[str, float]) -> None:
        if self._events:
            self.rows(file, step, [values])
            for name, value in values.items():
                self._event(step, summary=summary.scalar(f"{file}/{name}", value))
            if time.monotonic() - self._uploaded > _UPLOAD_SECONDS:
                self.flush()

    def rows(self, file: str, step: int, rows: Iterable[Mapping[str, Any]]) -> None:
        if self._events:
            with (self._folder / f"{file}.jsonl").open("ab") as out:
                out.write(storage.as_lines({"step": step, **row} for row in rows))

    def flush(self) -> None:
        """Call it before a checkpoint, so that a resumed run finds every row up to its step."""
        if self._events and self._staging:
            storage.copy_folder(epath.Path(self._folder), self._directory)
        self._uploaded = time.monotonic()

    def _event(self, step: int, **content: Any) -> None:
        if self._events:
            self._events.write_event(event_pb2.Event(wall_time=self._clock(), step=step, **content))
            self._events.flush()

    def close(self) -> None:
        if self._events:
            self._events.close()
        self.flush()
