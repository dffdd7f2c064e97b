"""Stops a job whose replies all fail, before it pays for more or reports on nothing."""

import collections
import threading

from anon_jax.errors import UserError
from anon_jax.inference.reply_cache import Reply

_ADVICE = {
    "empty": "check the model and its chat template",
    "cut_off": "raise the server's context length or its limit on replies",
    "reasoning": "turn reasoning off, or raise remote.reasoning_tokens",
    "refused": "use a model that accepts these texts",
    "too_long": "raise the server's context length, or use shorter texts",
    "prompt_cut": "raise the server's context length, or use shorter texts",
}
# The other kinds depend on the text, so later prompts of a batch may still succeed.
_SERVER_FAULTS = ("empty", "cut_off", "reasoning")
_ENOUGH_WITHIN_A_BATCH = 16
_ENOUGH_AFTER_A_BATCH = 3  # Many roles ask one prompt at a time, and one failure says little.


def describe(failures: collections.Counter[str]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in sorted(failures.items()))


class FailureWatch:
    """Counts a model's failures until its first usable reply."""

    def __init__(self, name: str, enabled: bool):
        self._name, self._watching = name, enabled
        self._failures: collections.Counter[str] = collections.Counter()
        self._lock = threading.Lock()

    def add(self, reply: Reply, limit: int) -> None:
        with self._lock:
            if _is_usable(reply, limit):
                self._watching = False
                return
            self._failures[reply.failure] += 1
            if sum(self._failures[kind] for kind in _SERVER_FAULTS) >= _ENOUGH_WITHIN_A_BATCH:
                self._stop()

    def end_batch(self) -> None:
        if self._failures.total() >= _ENOUGH_AFTER_A_BATCH:
            self._stop()

    def _stop(self) -> None:
        failures, self._failures = self._failures, collections.Counter()  # The caller may try again.
        if self._watching:
            advice = _ADVICE[failures.most_common(1)[0][0]]
            raise UserError(f"every reply of {self._name} failed ({describe(failures)}); {advice}")


def _is_usable(reply: Reply, limit: int) -> bool:
    """Text that fills the caller's own limit is no fault: some roles ask for only a reply's first words."""
    if reply.failure == "cut_off":
        ended_early = 0 < reply.tokens_written < limit
        return bool(reply.text.strip()) and not ended_early
    return not reply.failure
