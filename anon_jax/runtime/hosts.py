"""Several hosts as one program.

Every host runs the same code on the same data, so they hold equal host values and reach each of these calls
together. Only the devices' work is divided, and only the first host, the leader, writes files.
"""

import itertools
import pickle
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import numpy as np
from jax._src import distributed
from jax.experimental import multihost_utils

from anon_jax.errors import UserError, require

T = TypeVar("T")

_PARTING_SECONDS = 30  # How long a host that has stopped waits for the others.
_WAITING_MS = 7 * 24 * 3600 * 1000  # A host that dies is noticed by its heartbeat instead.
_meetings = itertools.count()


def join(coordinator: str = "", processes: int = 0, process_id: int = 0) -> None:
    """Starts JAX's distributed runtime. With no `coordinator`, JAX finds the Slurm, TPU or GKE cluster."""
    options: dict[str, Any] = {"shutdown_timeout_seconds": _PARTING_SECONDS}
    if coordinator:
        require(coordinator.rpartition(":")[2].isdigit(), "the coordinator must be HOST:PORT")
        require(0 <= process_id < processes, "process_id must be from 0 to one less than processes")
        options |= {"num_processes": processes, "process_id": process_id}
        options |= {"coordinator_bind_address": coordinator, "cluster_detection_method": "deactivate"}
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM from `preemption`.
    try:
        jax.distributed.initialize(coordinator or None, **options)
    except ValueError:
        raise UserError("found no cluster; give --coordinator, --processes and --process_id") from None


def several() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1


def is_leader() -> bool:
    return not several() or jax.process_index() == 0


def put(x: Any, sharding: jax.sharding.Sharding) -> jax.Array:
    """Each host supplies its own devices' part of an array that all of them hold."""
    if isinstance(x, jax.Array) or sharding.is_fully_addressable:
        return jax.device_put(x, sharding)
    return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)


def fetch(tree: Any) -> Any:
    """Each array whole, on every host."""

    def whole(x: jax.Array) -> np.ndarray:
        return np.asarray(x if x.is_fully_addressable else multihost_utils.process_allgather(x, tiled=True))

    return jax.tree.map(whole, tree)


def anyone(flag: bool) -> bool:
    return any(_meet(flag)) if several() else flag


def agree(value: T) -> T:
    """The leader's value."""
    return _meet(value if is_leader() else None)[0] if several() else value


def _meet(value: Any) -> list[Any]:
    """Every host's value, by way of the coordinator. A wait on the devices could time out, or deadlock."""
    client: Any = distributed.global_state.client  # JAX has no public name for it.
    name = f"anon_jax/{(number := next(_meetings))}"
    client.key_value_set_bytes(f"{name}/{jax.process_index():06}", pickle.dumps(value))
    client.wait_at_barrier(name, _WAITING_MS)
    if is_leader() and number:
        client.key_value_delete(f"anon_jax/{number - 1}/")
    return [pickle.loads(data) for _, data in sorted(client.key_value_dir_get_bytes(f"{name}/"))]


def lead(work: Callable[[], T], together: Iterable[Any] = ()) -> T:
    """The leader does `work` while the others wait, and all get its result or its error.

    `work` must start nothing that needs the other hosts, except by drawing from the iterator `together`.
    """
    if not several():
        return work()
    _meet(None)  # No host is still reading what the work will change.
    result, failure = None, None
    try:
        result = work() if is_leader() else None
    except (UserError, OSError) as error:
        failure = error
    for _ in together:
        pass
    result, failure = agree((result, failure))
    if failure:
        raise failure
    return result  # type: ignore[return-value]
