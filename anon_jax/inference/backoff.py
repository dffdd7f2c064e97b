"""How long to wait before a server is asked again."""

import email.utils
import random
import time
from collections.abc import Mapping

BUSY = (429, 503, 529)
_LONGEST_SECONDS = 900  # A server that asks for more has run out of a daily quota.


def after_fault(attempt: int) -> float:
    """Seconds, after a lost connection or a passing error. `attempt` counts from 0."""
    return _doubled(0.5, attempt, most=8)


def after_status(attempt: int, status: int, headers: Mapping[str, str]) -> float | None:
    """Seconds, or None if asking again will not help."""
    if not (status in (408, 409, 429) or status >= 500) or headers.get("x-should-retry") == "false":
        return None
    asked = _retry_after(headers)
    if asked > _LONGEST_SECONDS:
        return None
    if status not in BUSY:
        return asked or after_fault(attempt)
    if asked and attempt == 0:
        return asked
    # Rate limits are counted by the minute, and a short Retry-After does not allow for our other requests.
    return max(asked, _doubled(15, attempt, most=120))


def _doubled(first: float, attempt: int, most: float) -> float:
    """The random part keeps requests that failed together from coming back together."""
    return min(first * 2 ** min(attempt, 16), most) * random.uniform(1, 1.25)


def _retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that the server asks for, or 0."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            return max(0.0, float(headers[name]) * unit)
        except (KeyError, ValueError):
            continue
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else 0.0
