"""What the finder says of each token."""

from anon_jax.data.records import ATTRIBUTES

SENSITIVE = ("health", "religion", "ethnicity")  # Hidden on request.
CUE_ATTRIBUTES = (*ATTRIBUTES, *SENSITIVE)
# Each kind of identifier, and its name in a placeholder.
IDENTIFIER_KINDS = {
    "person": "PERSON",
    "organisation": "ORGANISATION",
    "birthdate": "BIRTHDATE",
    "address": "ADDRESS",
    "phone": "PHONE",
    "email": "EMAIL",
    "username": "HANDLE",
    "secret": "SECRET",
    "number": "ID",
}
# The finder says whether a token is a cue and, if it is one, of what. Identifiers go likewise.
LABELS = ("cue", *CUE_ATTRIBUTES, "identifier", *IDENTIFIER_KINDS)
