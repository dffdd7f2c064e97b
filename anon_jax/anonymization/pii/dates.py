"""Dates that name a day or a month. A year alone is none."""

import re
from collections.abc import Iterator

_MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY, _MONTH_NUMBER, _YEAR = r"(?:3[01]|[12]\d|0?[1-9])", r"(?:1[0-2]|0?[1-9])", r"(?:1[89]|20)\d\d"
_NTH = rf"{_DAY}(?i:st|nd|rd|th)?"
_DAY_AND_MONTH = rf"(?:{_NTH}\.?\s{{0,3}}(?i:of\s)?{_MONTH}|{_MONTH}\.?\s{{1,3}}(?i:the\s)?{_NTH})"
_FORMS = (
    rf"(?:{_DAY}[/.-])?{_MONTH}[/.-](?:{_DAY}[/.-])?(?:{_YEAR}|\d\d)",
    rf"(?:{_NTH}(?: ?- ?| to | and ))?{_DAY_AND_MONTH}(?:-{_NTH})?(?:\.?,?\s{{0,3}}{_YEAR}| '\d\d)?",
    rf"{_MONTH}\.?,?\s{{1,3}}(?:of\s)?(?:{_YEAR}|'\d\d)",
    rf"{_YEAR}[/.-](?:{_MONTH_NUMBER}|{_MONTH})[/.-]{_DAY}(?:T[\d:.]{{4,15}}(?:Z|[+-][\d:]{{2,5}})?(?<!\.))?",
    rf"{_DAY}(?P<sign>[/.-]){_DAY}(?P=sign)(?:{_YEAR}|\d\d)",
    rf"{_MONTH_NUMBER}/{_YEAR}",
    rf"(?<=\b[Oo]n ){_DAY}/{_DAY}",
)
_DATE = re.compile(rf"(?<![^\W_])(?<!\d[.,/:])(?:{'|'.join(_FORMS)})(?![^\W_]|[./:]\d)")
_VERB = re.compile(r"\d+ (?:may|march|mar)|(?:may|march|mar) \d\d?")  # As in "these 2 may help".


def find(text: str) -> Iterator[tuple[int, int]]:
    for match in _DATE.finditer(text):
        if not _VERB.fullmatch(match[0]) or text.endswith(("on ", "since ", "until "), 0, match.start()):
            yield match.span()
