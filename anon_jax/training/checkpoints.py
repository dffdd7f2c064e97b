"""Orbax checkpoints of the trainable weights and the optimizer. Batches need none: the step names them."""

from typing import Any, NamedTuple

import jax
import orbax.checkpoint as ocp
from etils import epath

from anon_jax.models.model import Weights


class TrainState(NamedTuple):
    trainable: Weights
    optimizer: Any


class Checkpoints:
    """Keeps the latest. Orbax removes a checkpoint only once the next is whole."""

    def __init__(self, directory: epath.Path):
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(directory.resolve(), options=options)

    def restore(self, initial: TrainState) -> tuple[int, TrainState]:
        """The steps done and the state after them, sharded like `initial` whatever mesh saved it."""
        step = self._manager.latest_step()
        if step is None:
            return 0, initial
        shapes = jax.tree.map(ocp.utils.to_shape_dtype_struct, initial)
        return step, self._manager.restore(step, args=ocp.args.StandardRestore(shapes))

    def save(self, step: int, state: TrainState) -> None:
        self._manager.save(step, args=ocp.args.StandardSave(state))

    def close(self) -> None:
        self._manager.close()
