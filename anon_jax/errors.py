"""The ways in which a command stops without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake the user can mend. The message is one line, names the cause and quotes no private text."""

    status = 1


class Busy(UserError):
    """Another run holds the workdir."""

    status = 75


class Preempted(BaseException):
    """SIGTERM arrived. Like KeyboardInterrupt, it is no `Exception`, so that nothing swallows it."""

    status = 143


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_choice(what: str, value: str, choices: Iterable[str]) -> None:
    """Refuses a name that is not among `choices`, suggesting the nearest."""
    choices = list(choices)
    if value not in choices:
        nearest = difflib.get_close_matches(value, choices, n=1)
        hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
        raise UserError(f"unknown {what} {value!r}; {hint}")
