"""The synthetic people behind the Reddit and SynthPAI comments: their profile, id and split."""

import hashlib
from collections.abc import Mapping
from typing import Any

from anon_jax.data.attributes import TABLE
from anon_jax.data.records import ATTRIBUTES

# Each attribute, by the sources' name for it.
ATTRIBUTE_OF = {row.source_name or name: name for name, row in TABLE.items()}

# Chosen by split sizes alone. Another salt moves test personas into training.
_SALT = "100"


def profile(source: Mapping[str, Any]) -> dict[str, str]:
    return {attribute: str(source[name]).strip() for name, attribute in ATTRIBUTE_OF.items()}


def author(profile: Mapping[str, str]) -> str:
    """A hash of the profile, which is all that the data sets have in common about a person."""
    values = [profile[attribute].casefold() for attribute in ATTRIBUTES]
    return hashlib.sha256("\n".join([_SALT, *values]).encode()).hexdigest()[:16]


def split(author: str) -> str:
    percentile = int(author, 16) % 100
    return "train" if percentile < 57 else "validation" if percentile < 69 else "test"
