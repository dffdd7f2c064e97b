"""Drafts with a reader's verdicts, and what DPO and the verifier learn from them."""

from anon_jax.data.records import Record
from anon_jax.errors import require

FAULTS = (
    "awkward",
    "untrue",
    "lossy",
)  # What the verifier looks for. Whether a draft leaks is the finder's job.
VERDICTS = ("good", *FAULTS, "leaky")


def of(record: Record) -> dict[str, str]:
    """The verdict on each draft in `details["verdicts"]`. The record's own rewrite is good."""
    found = record.details.get("verdicts")
    require(
        isinstance(found, dict) and found and all(verdict in VERDICTS for verdict in found.values()),
        f"{record.origin or 'training data'}: its details need 'verdicts', which gives each draft one of"
        f" {', '.join(VERDICTS)}",
    )
    return {**record.details["verdicts"], **({record.rewrite: "good"} if record.rewrite else {})}


def preferences(record: Record) -> list[tuple[str, str]]:
    """The record's rewrite, or else its first good draft, over its first that is not good."""
    found = of(record)
    chosen = record.rewrite or next((draft for draft, verdict in found.items() if verdict == "good"), None)
    return [(chosen, draft) for draft, verdict in found.items() if chosen and verdict != "good"][:1]
