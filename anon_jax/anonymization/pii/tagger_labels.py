"""Maps the labels of other people's taggers to our kinds of identifier."""

import re
from collections.abc import Sequence

from anon_jax.errors import require

KINDS = (
    *("PERSON", "EMAIL", "PHONE", "URL", "HANDLE", "IP", "MAC", "CARD", "IBAN", "ACCOUNT", "ID", "PLATE"),
    *("CASE", "ADDRESS", "POSTCODE", "COORDINATES", "ORGANISATION", "BIRTHDATE", "SECRET", "DATE", "CUSTOM"),
)
_PERSON = re.compile(
    r"PERS?|PATIENT|DOCTOR|STAFF|HCW|(?:PRIVATE)?PERSON|NAME(?:STUDENT|GIVEN|FAMILY)"
    r"|(?:FIRST|MIDDLE|LAST|GIVEN|FAMILY|SUR|FULL|PERSON)?NAME"
)
_OTHERS = {"USERNAME": "HANDLE", "PASSWORD": "SECRET", "DATEOFBIRTH": "BIRTHDATE", "DOB": "BIRTHDATE"}


def kind(label: str) -> str | None:
    """None for what stays, such as a place. The label may have a prefix such as B- or S-."""
    name = re.sub(r"^[BIESLU][-_]|[^A-Z]", "", label.upper())
    if _PERSON.fullmatch(name):
        return "PERSON"
    return name if name in KINDS else _OTHERS.get(name)


def require_names(tagger: str, labels: Sequence[str]) -> None:
    require(
        "PERSON" in map(kind, labels),
        f"{tagger} would mask no name: none of its labels is a person's, such as PER, PERSON or LAST_NAME",
    )
