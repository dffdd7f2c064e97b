"""Notices text in a language that the models and the patterns were not made for."""

import functools
import itertools
import math
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import regex

from anon_jax.anonymization import pieces, spelling
from anon_jax.errors import require, require_choice

# Placeholders, tags, links, addresses and handles are in no language.
_NOISE = regex.compile(
    r"\[[A-Z]+(?:_\d+)?\]|<[!-;=?-~]{1,40}>|(?<![!-~])(?=[!-~]*?(?:://|www\.|@|\bu/))[!-~]++"
)
# A script without spaces is cut into pieces of about a word's length.
_WORD = regex.compile(
    r"\p{Han}{1,2}|\p{Hiragana}{1,5}|[\p{Katakana}ー]{1,8}|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{1,6}"
    r"|\p{Latin}[\p{Latin}\p{M}'’]*|[\p{L}--\p{Latin}][[\p{L}\p{M}]--\p{Latin}--\p{Han}]*",
    regex.V1,
)
_LATIN = regex.compile(r"\p{Latin}")
_NO_LANGUAGE = "zxx"
_WINDOW = 8  # Words. Windows find a foreign sentence that no punctuation sets apart.
_MARGIN = 3.0  # In log likelihood, over the square root of the length in bytes.


def foreign(text: str, languages: Sequence[str] = ("en",)) -> bool:
    """Whether a sentence or more of the text is in none of `languages`."""
    require_known(languages)
    text = _NOISE.sub(" ", unicodedata.normalize("NFKC", text))
    reads_other_scripts = not spelling.words("other_scripts").isdisjoint(languages)
    for run in _other_script_runs(text):
        if not reads_other_scripts or _margin(run, languages) > _MARGIN:
            return True
    return any(_margin(words, languages) > least for words, least in _passages(text, "en" in languages))


def mostly_foreign(text: str, languages: Sequence[str] = ("en",)) -> bool:
    """Whether most of the text is in none of `languages`, and not just a saying or a dish's name."""
    if not foreign(text, languages):
        return False
    words = _WORD.findall(_NOISE.sub(" ", text))
    if "en" in languages:
        return sum(map(_is_english, words)) < len(words) / 4
    sentences = [sentence for sentence in _sentences(text) if not foreign(sentence, languages)]
    return sum(map(len, sentences)) < len(text) / 2


def plainly_english(text: str) -> bool:
    """Whether nothing in it is foreign, and two words or more are frequent in English."""
    return not foreign(text) and sum(map(_is_english, _WORD.findall(_NOISE.sub(" ", text)))) >= 2


def require_known(languages: Sequence[str]) -> None:
    """Codes are those of ISO 639, such as en and de."""
    require(languages and not isinstance(languages, str), "languages must be a list of codes, such as ['en']")
    for code in (code for code in languages if code != "en"):  # Plain English never waits for the model.
        require_choice("language", code, [label for label in _model().labels if label != _NO_LANGUAGE])


def _sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in pieces.sentences(text)]


def _other_script_runs(text: str) -> Iterator[list[str]]:
    """Three words or more, or two with no Latin around. Lone letters make formulas and faces, not words."""
    words = _WORD.findall(text)
    for is_latin, group in itertools.groupby(words, lambda word: bool(_LATIN.match(word))):
        run = list(group)
        if not is_latin and (len(run) >= 3 or len(run) == len(words)) and sum(len(w) > 1 for w in run) >= 2:
            yield run


def _passages(text: str, reads_english: bool) -> Iterator[tuple[list[str], float]]:
    """Sentences and windows that are more than a greeting, a list of names, or a dish among English words.

    Each comes with the margin that it needs, which grows with its English words.
    """
    sentences = _sentences(text)
    for sentence in [*sentences, text] if len(sentences) > 1 else sentences:  # Each may be too short alone.
        words = [word for word in _WORD.findall(sentence) if _LATIN.match(word)]
        is_other = [not (reads_english and _is_english(word)) for word in words]
        is_plain = [other and not word.istitle() for word, other in zip(words, is_other, strict=True)]
        others, english = sum(is_other), len(words) - sum(is_other)
        if (
            others >= (5 if english else 4)
            and english <= len(words) / 3
            and sum(is_plain) >= max(2, others / 3)
        ):
            yield words, _MARGIN * (1 + english / 2)
        for start in range(len(words) - _WINDOW + 1):
            if (
                all(is_other[start : start + _WINDOW])
                and sum(is_plain[start : start + _WINDOW]) >= _WINDOW - 2
            ):
                yield words[start : start + _WINDOW], _MARGIN


def _is_english(word: str) -> bool:
    """A frequent English word, slang or a borrowed greeting. Most short words belong to many languages."""
    if len(word) <= 2:
        return word in ("I", "is", "it", "my", "of", "up", "fr", "rn", "ur")
    return spelling.is_common(word.lower()) or word.lower() in spelling.words("informal")


def _margin(words: list[str], languages: Sequence[str]) -> float:
    """How much likelier the likeliest language is than any of `languages`."""
    text = " ".join(words).lower()
    scores = dict(_model().rank(text))
    del scores[_NO_LANGUAGE]
    return (max(scores.values()) - max(scores[code] for code in languages)) / math.sqrt(len(text.encode()))


@functools.cache
def _model() -> Any:
    from py3langid import langid

    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE)
