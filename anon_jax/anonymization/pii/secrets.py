"""Passwords, keys and tokens, by the label before them or by their shape."""

import re
from collections.abc import Iterator

from anon_jax.anonymization import spelling

_LABELLED = re.compile(
    r"(?i)(?:(?P<password>pass(?:word|wd|phrase|code)|(?<![a-z])pwd?)|secret|token|bearer"
    r"|(?:api|access|secret|private|licen[cs]e|product|recovery|wi-?fi)[ _-]?key)"
    r"[\"']?(?:(?P<sign> {0,3}(?:=>?|:) {0,3})|(?: for \w{1,30})?(?: is| was| to)?:? )"
    r"(?:(?P<quote>[\"'`])(?P<quoted>[^\n\0]{3,200}?)(?P=quote)|(?P<bare>[^\s\0]{3,200}(?<![.,;:)\"'])))"
)
_CODE = re.compile(r"[A-Za-z_.]+[(\[].*|\$\{?[A-Z_]+\}?|[<{].*[>}]")  # It only says where the secret is kept.
_WORDS = re.compile(r"[A-Za-z][a-z]*(?:['/-][a-z]+)*[!?]*|[A-Z]+")
_SHAPED = re.compile(
    r"(?<![\w-])(?:(?:[sr]k_(?:live|test)_|sk-|hf_|gh[oprsu]_|github_pat_|glpat-|xox[abprs]-|AIza)"
    r"(?=[a-z_-]{0,40}[A-Z\d])[\w-]{16,}+|A[KS]IA[A-Z\d]{16}|eyJ[\w-]{8,}+(?:\.[\w-]++){2})"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:\s++[A-Za-z\d+/=]{16,}+)++"
    r"(?:[\s\w+/=]{0,30}-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
)
_RUN = re.compile(r"[A-Za-z\d+/_-]{20,}+={0,2}")


def find(text: str) -> Iterator[tuple[int, int]]:
    for match in _LABELLED.finditer(text):
        value = "quoted" if match["quoted"] else "bare"
        if _is_secret(match[value], bool(match["password"] and (match["sign"] or match["quoted"]))):
            yield match.span(value)
    yield from (match.span() for match in _SHAPED.finditer(text))
    yield from (match.span() for match in _RUN.finditer(text) if _is_random(match[0]))


def _is_secret(value: str, may_be_words: bool) -> bool:
    """Tells "password: sunshine" from "the password is wrong" and "the secret: practice"."""
    if _CODE.fullmatch(value) or not spelling.key(value):
        return False
    if all(map(_WORDS.fullmatch, value.split())):
        return may_be_words and not spelling.is_common(value.lower())
    return may_be_words or len(value) >= 6


def _is_random(run: str) -> bool:
    """Random letters change case every two or so, and the words of a name in camel case are longer."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", run)
    return len(re.findall("[a-z][A-Z]", run)) >= 3 and sum(map(len, words)) < 3 * len(words)
