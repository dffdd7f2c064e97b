"""Separates a model's answer from its reasoning, which often spells out what the answer hides."""

import dataclasses
import re

_TAG = r"(?:think|thinking|thought|reasoning|seed:think)"
_OPENING = re.compile(
    rf"<{_TAG}>|\[THINK\]|◁think▷|<\|(?:START_THINKING|begin_of_thought)\|>"
    r"|<\|channel>thought|(?:<\|start\|>assistant)?<\|channel\|>analysis",
    re.IGNORECASE,
)
_CLOSING = re.compile(
    rf"</{_TAG}>|\[/THINK\]|◁/think▷|<\|(?:END_THINKING|end_of_thought)\|>"
    # The last is what remains of gpt-oss's marker on a server that drops special tokens.
    r"|<channel\|>|<\|channel\|>final<\|message\|>|assistantfinal",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class Split:
    answer: str | None = dataclasses.field(repr=False)  # None if no part is surely free of reasoning.
    reasoned: bool


def split(reply: str, prompt: str) -> Split:
    """Reasoning comes first and ends at a closing marker. The chat template may have written its opening."""
    openings, closings = list(_OPENING.finditer(reply)), list(_CLOSING.finditer(reply))
    if not closings:
        if openings:
            return Split(None, reasoned=openings[0][0].lower() not in prompt.lower())
        if any(not prompt[found.end() :].strip() for found in _OPENING.finditer(prompt)):
            return Split(None, reasoned=True)  # The prompt itself opened the reasoning.
        return Split(reply, reasoned=False)

    end = closings[-1]
    if openings and (reply[: openings[0].start()].strip() or openings[-1].start() > end.start()):
        return Split(None, reasoned=True)
    is_one_block = len(openings) == len(closings) == 1
    if end[0].lower() in prompt.lower() and not is_one_block:  # The answer may be quoting the marker.
        return Split(None, reasoned=False)
    thoughts = _OPENING.sub("", reply[: end.start()])
    return Split(reply[end.end() :].lstrip(), reasoned=bool(thoughts.strip()))
