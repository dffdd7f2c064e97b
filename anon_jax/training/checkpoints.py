"""Orbax checkpoints of the trainable weights and the optimizer. Batches need none: the step names them."""

import logging
from typing import Any, NamedTuple

import jax
import orbax.checkpoint as ocp
from etils import epath

from anon_jax.errors import UserError
from anon_jax.models.model import Weights
from anon_jax.runtime import hosts, storage

_log = logging.getLogger(__name__)
_KEPT = 2


class TrainState(NamedTuple):
    trainable: Weights
    optimizer: Any


class Checkpoints:
    """A folder for each step. One is removed only when two later ones are whole."""

    def __init__(self, directory: epath.Path):
        self._directory = directory
        self._handler = ocp.StandardCheckpointHandler()
        self._orbax = ocp.Checkpointer(self._handler)
        self._whole: list[int] = []

    def restore(self, initial: TrainState) -> tuple[int, TrainState]:
        """The steps done and the state after them, sharded like `initial` whatever mesh saved it."""
        shapes = jax.tree.map(ocp.utils.to_shape_dtype_struct, initial)
        found = hosts.lead(self._find)
        for count in range(len(found), 0, -1):
            path, state = self._directory / str(found[count - 1]), None
            try:  # Not through the checkpointer, whose barrier a host that fails would never reach.
                state = self._handler.restore(path, args=ocp.args.StandardRestore(shapes))
            except Exception as error:  # Damage shows as many kinds of error.
                _log.warning("cannot read the checkpoint %s: %s", path, _brief(error))
            if not hosts.anyone(state is None) and state is not None:
                self._whole = found[:count]
                return self._whole[-1], state
        if found:
            raise UserError(f"no checkpoint in {self._directory} can be read; remove it to restart the stage")
        return 0, initial

    def save(self, step: int, state: TrainState) -> None:
        if self._whole[-1:] == [step]:
            return
        try:
            self._orbax.save(self._directory / str(step), args=ocp.args.StandardSave(state), force=True)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise UserError(
                f"cannot save step {step} in {self._directory}: {_brief(error)}."
                " Earlier checkpoints are intact, and the same command resumes"
            ) from error
        self._whole = [*self._whole, step][-_KEPT:]
        hosts.lead(lambda: self._keep_only(self._whole))

    def close(self) -> None:
        self._orbax.close()

    def _find(self) -> list[int]:
        """Also frees the space that an interrupted save took."""
        self._directory.mkdir(parents=True, exist_ok=True)
        numbered = (path for path in storage.entries(self._directory) if path.name.isdigit())
        steps = sorted(int(path.name) for path in numbered if ocp.utils.is_checkpoint_finalized(path))
        self._keep_only(steps)
        return steps

    def _keep_only(self, steps: list[int]) -> None:
        for path in storage.entries(self._directory):
            number = path.name.partition(".orbax-checkpoint-tmp")[0]
            if number.isdigit() and path.name not in map(str, steps):
                storage.remove(path)


def _brief(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(" [")[0][:300] or type(error).__name__
