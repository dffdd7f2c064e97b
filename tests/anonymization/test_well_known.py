import pytest

from anon_jax.anonymization.pii import well_known
from anon_jax.data.entities import Entity


@pytest.mark.parametrize(
    ("text", "name", "is_public"),
    [
        ("Marie Curie won twice.", "Marie Curie", True),
        ("I love BEYONCÉ's album.", "BEYONCÉ", True),
        ("He has Parkinson’s.", "Parkinson", True),
        ("Hodgkin lymphoma was ruled out.", "Hodgkin", True),
        ("Wilson's disease runs in families.", "Wilson", True),
        ("Marie Cury fixed it.", "Marie Cury", False),
        ("Ask Parkinson about it.", "Parkinson", False),
        ("Ann Parkinson's desk is free.", "Ann Parkinson", False),
        ("Wilson's desk is free.", "Wilson", False),
        ("Tomasz's disease got worse.", "Tomasz", False),
    ],
)
def test_only_listed_figures_and_eponyms_are_public(text, name, is_public):
    start = text.index(name)
    assert well_known.is_public(text, Entity(start, start + len(name), "PER")) == is_public
