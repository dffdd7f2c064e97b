"""Identifiers that show by their shape or by the words before them: addresses, numbers and codes.

Patterns read a `spelling.View`. Each repeats a bounded number of times, or starts only where a run starts and
never gives back, so that time is linear in the text.
"""

import functools
import ipaddress
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import linkify_it
import phonenumbers
from stdnum import luhn

from anon_jax.anonymization import spelling
from anon_jax.anonymization.pii import secrets
from anon_jax.data.entities import Entity

_START, _END = r"(?<![^\W_])", r"(?![^\W_])"
_NUMBER_START, _NUMBER_END = rf"{_START}(?<!\d[.,/-])", rf"{_END}(?![.,/:-]\d)"

_CURRENCY = r"[$€£¥₹]|\b(?:USD|EUR|GBP|CHF|INR|JPY|TRY|TRL|PLN|CAD|AUD|Rs)\.?"
_OPERATOR = r"[×÷=^]|(?<=[\d )])[*+](?=[\d (])| [x/] |\b(?:plus|minus|times|divided by|multiplied by|mod)\b"
_AMOUNT_BEFORE = re.compile(
    rf"(?:{_CURRENCY}|\d ?(?:{_OPERATOR}| - )|\b(?:costs?|worth|earns?|paid|population (?:of|is))) ?\Z"
)
_AMOUNT_AFTER = re.compile(rf" ?(?:[%=]|{_CURRENCY}|(?:{_OPERATOR}|- ) ?[\d(?])")
_SUM = re.compile(
    r"\b(?:what(?: is|'s)(?= \d| \Z)|calculate|compute|solve|simplify|divi(?:de|sible)|multiply|subtract"
    r"|(?:sum|product|mean|median|average|factors?|root|digits) of|prime|sequence|round|sort|how m"
    r"(?:any|uch))\b"
    r"[^.?!\n\0]*\Z",
    re.IGNORECASE,
)
_VERSION_BEFORE = re.compile(
    r"(?i)(?:\b(?:version|ver\.?|build|release|firmware|driver|section|clause|paragraph|chapter|figure|table)"
    r"(?: is| to| from|:)?|§|\b(?:up|down)grad\w+ (?:from [\d.]+ )?(?:to|from)) ?\Z"
)
_IN_SUM = re.compile(r" ?=")
_NEXT_WORD = re.compile(r" ?([A-Za-z]+)")
_DATE = re.compile(
    r"(?:(?:[0-3]?\d([./ -])[0-3]?\d\1(?:19|20)\d\d|(?:19|20)\d\d([./ -])[01]?\d\2[0-3]?\d)(?:[ -]|$))+"
    r"(?:\d{1,4}(?:\.\d\d)?)?|(?:(?:1[89]|20)\d\d(?:[/-]\d\d)?(?:[ /-]|$))+"
)


def is_amount(text: str, start: int, end: int) -> bool:
    """Whether a number has a currency, a unit or an operator beside it."""
    word = _NEXT_WORD.match(text, end, end + 20)
    unit = word[1].lower() if word else ""
    return bool(
        unit.removesuffix("s") in spelling.words("units")
        or _AMOUNT_BEFORE.search(text, max(0, start - 20), start)
        or _AMOUNT_AFTER.match(text, end, end + 20)
    )


def is_date(number: str) -> bool:
    """A day, a year or a run of years."""
    return len(number) < 60 and bool(_DATE.fullmatch(number))


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _span(match: re.Match[str]) -> tuple[int, int]:
    """The identifier is the group `it`, if the pattern has one."""
    return match.span("it" if "it" in match.re.groupindex else 0)


def _no_amount(match: re.Match[str]) -> bool:
    start, end = _span(match)
    return not is_date(match.string[start:end]) and not is_amount(match.string, start, end)


def _is_version(match: re.Match[str]) -> bool:
    """Or the number of a section."""
    is_dotted = re.fullmatch(r"\d{1,2}(?:\.\d+){2,}|\d+\.\d(?:\.\d+)+", match[0])
    return bool(is_dotted and _VERSION_BEFORE.search(match.string, max(0, match.start() - 40), match.start()))


def _no_quantity(match: re.Match[str]) -> bool:
    """For shapes that an ordinary number can have too."""
    text, groups = match.string, re.findall(r"\d+", match[0])
    word = _NEXT_WORD.match(text, match.end(), match.end() + 20)
    is_count = word and re.fullmatch(r"[a-z]{2,}[^su]s", word[1]) and not spelling.is_common(word[1])
    is_round = groups[-1].endswith("000") or (len(groups) > 1 and all(group[-1] == "0" for group in groups))
    is_sum = _SUM.search(text, max(0, match.start() - 60), match.start())
    return _no_amount(match) and not (is_count or is_round or is_sum or _is_version(match))


def _passes_luhn(match: re.Match[str]) -> bool:
    digits = _digits(match[0])
    return luhn.is_valid(digits) and not digits.endswith("000000") and _no_amount(match)


def _is_national_phone(match: re.Match[str]) -> bool:
    """Whether it is a number in a country that dials no leading zero, grouped as that country groups it."""
    grouping = phonenumbers.Leniency.EXACT_GROUPING
    matchers = (phonenumbers.PhoneNumberMatcher(match[0], region, grouping) for region in _PHONE_REGIONS)
    sizes = [len(group) for group in re.findall(r"\d+", match[0])]
    is_range = len(sizes) == 2 and "-" in match[0] and sizes[1] - sizes[0] in (0, 1)
    if is_range or max(sizes) < 3 or not _no_quantity(match):
        return False
    return any(found.raw_string == match[0] for matcher in matchers for found in matcher)


def _is_phone(match: re.Match[str]) -> bool:
    return len(_digits(match[0])) >= 9 and not is_date(match[0])


def _is_called(match: re.Match[str]) -> bool:
    """After a cue or a plus sign, a long number is a phone's even if "day" or "pm" follows."""
    start, end = _span(match)
    number = match.string[start:end]
    is_long = len(_digits(number)) >= 10 and not number.endswith("000") and not is_date(number)
    return _no_amount(match) or (is_long and not _AMOUNT_AFTER.match(match.string, end, end + 20))


def _is_ip(address: str) -> bool:
    try:
        ipaddress.ip_address(re.sub(r"[\[\]]|\b0+(?=\d)", "", address))
    except ValueError:
        return False
    return True


def _is_ipv4(match: re.Match[str]) -> bool:
    is_quantity = re.fullmatch(r"\d+(?:\.\d{3}){3}", match[0]) and not _no_quantity(match)
    return _is_ip(match["address"]) and not (is_quantity or _is_version(match))


def _is_ipv6(match: re.Match[str]) -> bool:
    """Not a slice such as "x[::2]", or a scope such as "Face::add"."""
    address = match["address"]
    return _is_ip(address) and (
        address == "::1" or (len(spelling.key(address)) >= 4 and bool(_digits(address)))
    )


@functools.cache
def _links() -> linkify_it.LinkifyIt:
    return linkify_it.LinkifyIt().tlds(f"{_TOP_LEVEL}|{_WORDLIKE_TOP_LEVEL}".split("|"), True)


def _no_code(match: re.Match[str]) -> bool:
    """Not "@property" or "logger.info"."""
    first, *rest = match[0].lstrip("@").lower().split(".")
    is_public = "/" in match[0] or not {"com", "org", "net"}.isdisjoint(rest)
    is_called = re.match(
        r"\([\"')]|(?:\(.{0,80})?\s+(?:def|class) \w+[(:]", match.string[match.end() : match.end() + 200]
    )
    return is_public or not (first in spelling.words("code") or is_called)


def _is_spoken_email(match: re.Match[str]) -> bool:
    """Tells "anna at example dot com" from "we met at example dot com"."""
    user, host = match["user"].lower(), match["host"].lower()
    if match["at"].strip().lower() != "at":
        return True
    if host in spelling.words("grammar") or user in spelling.words("grammar"):
        return False
    before = match.string[max(0, match.start() - 30) : match.start()].lower()
    if host in _MAIL_HOSTS or re.search(r"[\d._]| dot ", user):
        return True
    is_verb = user.endswith(("ing", "ed")) or user.removesuffix("s") in spelling.words("everyday")
    return bool(re.search(r"\b(?:e?mail|reach|contact|write)\b[^\0]*\Z", before)) or (
        "dot" in match[0].lower() and not is_verb
    )


def _is_street(match: re.Match[str]) -> bool:
    """Not "3 people on Main Street", "a 2 lane road", "in 2019 Main Street" or "5 Supreme Court judges"."""
    names = match["street"].lower().split()
    before = match.string[max(0, match.start() - 6) : match.start()].lower()
    if (is_date(match["number"]) and before.endswith(("in ", "since "))) or re.search(_LAW_COURT, match[0]):
        return False
    if any(name.endswith(".") and len(name) > 3 for name in names):
        return False
    may_be_verb = match["type"].islower() and not re.fullmatch(_STREETS, match["type"])  # "my 2 kids walk"
    if may_be_verb and (match["number"].endswith("k") or not re.search(r"(?:\b(?:at|on|is)|:) \Z", before)):
        return False
    if not any(name[0].islower() for name in match["street"].split()):
        return True
    is_phrase = any(name in spelling.words("grammar") for name in names)
    return match["type"].islower() and not is_phrase and names[0].rstrip("s") not in spelling.words("units")


def _is_serial(match: re.Match[str]) -> bool:
    """Letters and many digits, such as a passport's number or a wallet, but not "1920x1080" or "150000km"."""
    digits = len(_digits(match[0]))
    is_measure = re.fullmatch(r"\d++(?:[xe]\d++|[a-z]*+|[A-Z]{2,3})", match[0])
    is_long = len(match[0]) >= 20 or (len(match[0]) >= 10 and match[0].isupper() and match[0].isalnum())
    return not is_measure and (digits >= 6 or (digits >= 3 and is_long))


def _is_grouped(match: re.Match[str]) -> bool:
    """Groups of digits, but not decimals, a range or a list of small numbers."""
    sizes = [len(group) for group in re.findall(r"\d+", match[0])]
    if len(sizes) == 2 and ("-" not in match[0] or sizes[1] - sizes[0] in (0, 1)):
        return False
    return sum(sizes) >= 9 and max(sizes) >= 3 and not {" ", "."} <= set(match[0]) and _no_quantity(match)


def _is_code(match: re.Match[str]) -> bool:
    code, digits = match["it"], len(_digits(match["it"]))
    is_announced = bool(re.search(r"(?i)\b(?:number|nos?|nr|pin|cvv|cvc|ending)\b|#", match["cue"]))
    if is_announced and digits >= 7:
        return True
    if is_amount(match.string, *match.span("it")) or re.fullmatch(r"\d+(?:st|nd|rd|th|s|k|\.\d\d?)", code):
        return False
    if re.search("[A-Za-z]", code):
        is_measure = re.sub(r"^[\d-]+", "", code.lower()).removesuffix("s") in spelling.words("units")
        return len(spelling.key(code)) >= 5 and digits >= 2 and not is_measure
    return digits >= 3 if is_announced else digits >= 6 and not is_date(code)


class _Shape(NamedTuple):
    kind: str
    pattern: re.Pattern[str]
    holds: Callable[[re.Match[str]], object]


def _shape(kind: str, pattern: str, holds: Callable[[re.Match[str]], object] = bool) -> _Shape:
    return _Shape(kind, re.compile(pattern), holds)


# A code is up to eight parts. A part after a space has a digit, or is a few capitals.
_PART = r"(?=[A-Za-z]{0,12}\d)[A-Za-z\d]{1,40}+"
_CODE = (
    rf"(?:[A-Z]{{1,4}}[ ./-]|[a-z]{{1,4}}-){{0,3}}{_PART}"
    rf"(?:[/:-][A-Za-z\d]{{1,20}}+|[ .]{_PART}| (?!I\b|A [a-z])[A-Z]{{1,3}}{_END}){{0,7}}"
)
_LINK = r"(?:[ :#=(*\"']|\b(?:number|num|nos?|nr|code|id|is|was|are|reads)\b\.?|-(?= )){0,10}+\n?"


def _cued(kind: str, cues: str) -> _Shape:
    return _shape(kind, rf"\b(?P<cue>(?i:(?:{cues})(?![a-z]){_LINK}))(?P<it>{_CODE})", _is_code)


_PHONE_REGIONS = ("SG", "HK", "NO", "IN", "BR", "MX", "CN")
_MAIL_HOSTS = {"gmail", "googlemail", "hotmail", "outlook", "yahoo", "icloud", "protonmail", "aol", "gmx"}
_TOP_LEVEL = (
    "com|org|net|edu|gov|mil|info|biz|io|co|ai|app|dev|xyz|blog|tv|eu|uk|de|fr|es|nl|ch|se|dk|fi|pl|cz|pt|ie|ru"
    "|ua|tr|gr|hu|ro|ca|mx|br|ar|cl|au|nz|jp|cn|kr|tw|hk|sg|za|ng|ke|ly|gg|fm|onion|example"
)
_WORDLIKE_TOP_LEVEL = "me|it|is|in|to|no|at|be|us|my|id|online|site|shop|store|tech|email|cloud|page|name"
_USER = r"(?<![\w+%-])(?=[\w+%-])[\w+%-]++(?:[.'][\w+%-]++){0,8}+"
_DOT = r"(?: ?[\[({<] ?(?:dot|\.) ?[\])}>] ?| dot | \. |\.)"
_LABEL = r"[^\W_][\w-]{0,62}+"
_HOST = rf"(?<![\w-])(?:{_LABEL}\.){{1,6}}"
_PATH = r"(?:[^\s<>\"“”()\[\]|\0]|\([^\s<>()\0]{0,100}+\)|\[[\w:.]{0,50}+\])*(?<![.,;:!?'*`])"
_HEX = "[0-9A-Fa-f]"
_GROUP = r"(?:[ ./-]?\(\d{1,4}\)|[ ./-]?\d)"
_EXTENSION = r"(?: ?(?:x|ext\.? ?)\d{1,5})?"
_SPOKEN_DIGIT = rf"(?:{'|'.join(spelling.DIGITS)}|oh)"

_STREETS = "street|st|road|rd|avenue|ave|boulevard|blvd|lane|ln|crescent|terrace|parkway|highway|hwy"
_MORE_STREETS = "Drive|Dr|Court|Ct|Place|Pl|Square|Sq|Way|Close|Gardens|Grove|Circle|Row|Mews|Hill|Walk|Trail"
_LAW_COURT = r"(?:Supreme|District|High|Regional|Constitutional|Administrative|[Tt]he) Court"
_FLAT = r"(?i:(?:apt|apartment|flat|unit|suite|ste)\.? ?#?|#)\d{1,5}[A-Za-z]?"
_HOUSE = r"\d{1,5}(?:[/-]\d{1,4})?[A-Za-z]?"
_PROPER = r"[A-Z][\w'-]{0,30}+"
_FOREIGN_NAME = rf"(?:(?:d[eiu]l?|della|d[aeo]s?|l[aeo]s?) |[dl]'){{0,2}}{_PROPER}"
_STATES = (
    "A[KLRZ]|C[AOT]|D[CE]|FL|GA|HI|I[ADLN]|K[SY]|LA|M[ADEINOST]|N[CDEHJMVY]|O[HKR]|PA|RI|S[CD]|T[NX]|UT|V[AT]"
    "|W[AIVY]"
)
_DEGREES = (
    r"\d{1,3}(?:\.\d{1,12})? ?° ?(?:\d{1,2}(?:\.\d{1,8})? ?' ?)?(?:\d{1,2}(?:\.\d{1,8})? ?(?:\"|'') ?)?"
)

# Where two shapes cover the same span, the earlier one names it.
_SHAPES = [
    _shape("EMAIL", rf"{_USER}@{_LABEL}(?:\.{_LABEL}){{0,8}}(?<=[^\W\d_]{{2}})", lambda m: "." in m[0][1:]),
    _shape(
        "EMAIL",
        rf"(?i)(?P<user>{_USER}(?: (?:dot|underscore) \w++){{0,3}})"
        rf"(?P<at> ?[\[({{<] ?(?:at|@) ?[\])}}>] ?| at | ?@ ?)(?P<host>{_LABEL})(?:{_DOT}{_LABEL}){{0,3}}"
        rf"{_DOT}(?:{_TOP_LEVEL}|{_WORDLIKE_TOP_LEVEL}){_END}",
        _is_spoken_email,
    ),
    _shape("EMAIL", rf"(?i){_USER}@(?:{'|'.join(sorted(_MAIL_HOSTS))}){_END}"),
    _shape("URL", rf"(?i){_START}(?:[a-z]{{2,8}}://|www\.)(?=[\w\[]){_PATH}"),
    _shape(
        "URL",
        rf"{_HOST}(?:{_TOP_LEVEL}|(?i:com|org|edu|gov))(?:\.[a-z]{{2}})?{_END}(?::\d{{2,5}})?"
        rf"(?:[/?#](?=\w){_PATH})?",
        _no_code,
    ),
    _shape(
        "URL",
        rf"(?P<host>{_HOST}[a-z]{{2,12}})/(?=[\w@]){_PATH}",
        lambda m: (
            _links().test("a." + m["host"].rpartition(".")[2]) and not re.search(r"\.(?:py|md|sh|rs)/", m[0])
        ),
    ),
    _shape(
        "URL",
        rf"(?i)(?<![\w-])(?P<host>{_LABEL})(?: dot | ?[\[(](?:dot|\.)[\])] ?)(?:com|org|net|edu|gov"
        rf"|io){_END}",
        lambda m: not spelling.is_common(m["host"].lower()),
    ),
    _shape(
        "IP",
        rf"{_START}(?P<address>(?:{_HEX}{{0,4}}:){{2,8}}(?:\d{{1,3}}(?:\.\d{{1,3}}){{3}}|{_HEX}{{1,4}}|"
        rf"(?<=::)))"
        rf"{_END}(?:%\w{{1,15}})?(?:/\d{{1,3}})?",
        _is_ipv6,
    ),
    _shape(
        "IP",
        rf"{_START}(?<!\d\.)(?P<address>\d{{1,3}}(?:(?:\.|\[\.\])\d{{1,3}}){{3}})(?!\.?\d)(?:[:/]\d{{1,5}})?",
        _is_ipv4,
    ),
    _shape("MAC", rf"{_START}{_HEX}{{2}}([:-])(?:{_HEX}{{2}}\1){{4}}{_HEX}{{2}}{_END}"),
    _shape(
        "MAC", rf"{_START}{_HEX}{{4}}\.{_HEX}{{4}}\.{_HEX}{{4}}{_END}", lambda m: re.search("[a-fA-F]", m[0])
    ),
    _shape(
        "HANDLE",
        r"(?<![^\W_])(?:@(?!\d+(?:[ap]m|k|\.\d+)?\b)|(?<!/)/?u/)(?P<name>\w++(?:[.-]\w++){0,4})",
        lambda m: m["name"].lower() not in spelling.words("grammar") | {"home", "work"} and _no_code(m),
    ),
    _shape(
        "HANDLE",
        r"(?:(?<![\w.])/home/|[/\\](?:Users|users(?=\\))[/\\]{1,2})(?P<it>\w++(?:[.-]\w++){0,4})",
        lambda m: m["it"].lower() not in ("user", "username", "admin", "public", "shared", "default", "me"),
    ),
    _shape("HANDLE", r"(?<!\w)[A-Za-z]\w{2,31}+#\d{4}(?!\w)"),
    _shape(
        "HANDLE",
        r"\b(?i:user ?name|handle|gamertag|login|insta(?:gram)?|snap(?:chat)?|discord|telegram|skype|twitter)"
        r"(?: is|:) (?P<it>[A-Za-z]\w++(?:[.-]\w++){0,4})",
        lambda m: (
            re.search(r"[\d_]|\w[.A-Z][a-z]", m["it"])
            or (re.match("(?i)user|gamer", m[0]) and not spelling.is_common(m["it"].lower()))
        ),
    ),
    _shape("COORDINATES", rf"{_START}{_DEGREES}[NS][,; ]{{0,3}}{_DEGREES}[EW]{_END}"),
    _shape(
        "COORDINATES",
        r"(?<![\w.])-?\d{1,2}\.\d{3,15}°? ?[NS]?(?:, ?| |; )(?i:lon(?:g|gitude)?[ :=]{1,3})?"
        r"-?1?\d{1,2}\.\d{3,15}(?:°? ?[EW]\b|°)?(?!\d)",
        lambda m: not re.match(r"-?0\.\d+\D+0\.", m[0]) and _no_quantity(m),
    ),
    _shape(
        "IBAN",
        rf"{_START}[A-Za-z]{{2}}\d\d(?:[ -]?[A-Za-z]{{4}})?(?:[ -]?"
        rf"(?=[A-Za-z]{{0,3}}\d)[A-Za-z\d]{{4}}){{2,7}}"
        rf"(?:[ -]?(?=[A-Za-z]{{0,2}}\d)[A-Za-z\d]{{1,3}})?{_END}",
        lambda m: len(spelling.key(m[0])) >= 15,
    ),
    _shape("CARD", rf"{_NUMBER_START}[2-6]\d{{12,18}}{_NUMBER_END}", _passes_luhn),
    _shape(
        "CARD",
        rf"{_START}\d{{4}}([ .-]{{1,3}})(?:\d{{4}}\1\d{{4}}\1\d{{4}}(?:\1\d{{3}})?|\d{{6}}\1\d{{4,5}}){_END}",
        lambda m: _passes_luhn(m) or _no_quantity(m),
    ),
    _cued("CARD", r"card(?: ending(?: in| with)?)?|visa|mastercard|amex|cvv|cvc"),
    _cued("ACCOUNT", r"account(?: ending(?: in| with)?)?|acct\.?|a/c|iban|sort code|routing|policy|wallet"),
    _shape(
        "PLATE",
        r"(?i)\b(?:licen[cs]e|number) plate(?: number)?(?: is|:)? (?P<it>[a-z]{2,3} \d{2,4})\b",
        lambda m: not spelling.is_common(m["it"].split()[0].lower()),
    ),
    _cued("PLATE", r"(?:licen[cs]e|number) plate|plates?|registration|reg\.?|vin"),
    _cued(
        "ID",
        r"passport|licen[cs]e|dl|ssn|social security|national insurance|id|identity|identification|nhs|mrn"
        r"|pin|tax"
        r"|medicare|aadhaar|pesel|dni|cpf|bsn|nino|member(?:ship)?|customer|employee|patient|student|badge"
        r"|serial|imei",
    ),
    _cued(
        "CASE",
        r"cases?|applications?|docket|claim|file|ref(?:erence)?\.?|order|invoice|ticket|booking|tracking"
        r"|confirmation",
    ),
    _shape("ID", rf"{_START}(?<!\d-)\d{{3}}([ -])\d\d\1\d{{4}}{_NUMBER_END}"),
    _shape("ID", rf"{_START}[A-Z]{{2}} \d\d \d\d \d\d [A-D]{_END}"),
    _shape("ID", rf"{_START}{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}{_END}"),
    _shape(
        "PHONE",
        rf"(?<![\d+])(?:\+ ?|\(\+\d{{1,3}}\) ?)[1-9]{_GROUP}{{6,15}}(?!\d){_EXTENSION}",
        lambda m: not re.fullmatch(r"\+ \d+|\+ ?\d+\.\d+", m[0]) and _is_called(m),
    ),
    _shape(
        "PHONE",
        rf"(?<!\d)(?:1[ .-])?(?:\(\d{{3}}\) ?|\d{{3}}(?:[ ./-]| - ))\d{{3}}(?:[ .-]| - )\d{{4}}"
        rf"(?!\d){_EXTENSION}",
        lambda m: (
            _no_quantity(m) if re.search(r" - |^[\d ]+$", m[0]) else not _IN_SUM.match(m.string, m.end())
        ),
    ),
    _shape(
        "PHONE",
        rf"{_NUMBER_START}(?<!\d[ :])(?:\(0\d{{1,4}}\)|0\d){_GROUP}{{6,13}}{_END}(?!:\d){_EXTENSION}",
        _is_phone,
    ),
    _shape(
        "PHONE",
        r"\b(?i:(?:tele)?phone|tel|mobile|cell|fax|whatsapp|call|text|ring|dial|reach|my number)\b"
        rf"[A-Za-z .:#']{{1,20}}?(?P<it>(?:\(\d{{2,4}}\) ?\d|\d){_GROUP}{{6,14}}){_END}",
        _is_called,
    ),
    _shape(
        "PHONE",
        rf"{_NUMBER_START}(?<!\d )(?:\(\d\d\) ?)?\d{{2,5}}(?:[ -]\d{{2,5}}){{1,2}}{_NUMBER_END}(?! \d)",
        _is_national_phone,
    ),
    # The halves of a number that wraps from one text to the next.
    _shape("PHONE", rf"{_NUMBER_START}(?:\+\d{{1,3}} \d{{2,5}}|0\d{{2,3}} \d{{3,4}}|0\d{{4}}) ?\Z"),
    _shape("PHONE", r"\A(?:\d{6,7}|\d{3,4} \d{4})(?= [a-z])", _no_quantity),
    _shape("PHONE", rf"{_NUMBER_START}[2-9]\d\d-\d{{4}}{_NUMBER_END}", _no_quantity),
    _shape(
        "PHONE",
        rf"(?i)\b{_SPOKEN_DIGIT}(?:[ ,-]{{1,2}}{_SPOKEN_DIGIT}\b){{6,18}}",
        lambda m: not re.match(r"(?i)(?:zero\W+)?one\W+two\W+three\W+four|oh\W+oh\W+oh", m[0]),
    ),
    _shape(
        "ADDRESS",
        rf"{_NUMBER_START}(?:{_FLAT},? )?(?P<number>{_HOUSE}),? (?P<street>(?:[\w'-]{{1,25}}+\.? ){{1,3}}?)"
        rf"(?P<type>(?i:{_STREETS}|{_MORE_STREETS})){_END}(?! (?:food|art|light|trip|racing|vendor)s?\b)"
        rf"(?: [NS][EW]\b)?(?:\.?,? {_FLAT})?",
        _is_street,
    ),
    _shape(
        "ADDRESS",
        rf"{_START}(?:(?:[A-Z][\w-]{{1,30}}+ )(?:Strasse|Str\.|Weg|Platz|Allee|Sokak|Caddesi)"
        rf"|[A-Za-z][\w-]{{1,30}}?"
        rf"(?i:strasse|str\.|weg|gasse|platz|allee|laan|straat|gracht|gatan|vagen|gade|vej|veien|katu))"
        rf" {_HOUSE}{_END}",
        lambda m: not is_amount(m.string, *m.span()),
    ),
    _shape(
        "ADDRESS",
        rf"{_NUMBER_START}{_HOUSE},? (?i:rue|avenue|boulevard|chemin|quai|impasse)"
        rf"(?: {_FOREIGN_NAME}){{1,3}}",
    ),
    _shape(
        "ADDRESS",
        rf"\b(?:Via|Viale|Piazza|Corso|[Cc]alle|Avenida|Carrer|Plaza|[Rr]ua|[Uu]l\.|[Uu]lica)"
        rf"(?: {_FOREIGN_NAME}){{1,3}},? {_HOUSE}{_END}",
    ),
    _shape("ADDRESS", r"(?i)\b(?:p\.? ?o\.? box|postbus|postfach) \d{1,7}"),
    _shape("POSTCODE", rf"{_START}(?:[A-Z]{{1,2}}\d[A-Z\d]? ?\d[A-Z]{{2}}|[A-Z]\d[A-Z] ?\d[A-Z]\d){_END}"),
    _shape(
        "POSTCODE",
        rf"{_START}(?:[a-z]{{1,2}}\d[a-z\d]? \d(?!am|pm|st|nd|rd|th|gb|tb|hr|yr)[a-z]{{2}}"
        rf"|[a-z]\d[a-z] \d[a-z]\d)"
        rf"{_END}",
    ),
    _shape("POSTCODE", rf"\b(?:{_STATES}),? (?P<it>\d{{5}}(?:-\d{{4}})?){_NUMBER_END}", _no_amount),
    _shape(
        "POSTCODE", rf"\b(?i:(?:zip|post ?code|postal code|plz){_LINK})(?P<it>{_CODE})", lambda m: m["it"][3:]
    ),
    _shape(
        "PLATE",
        rf"{_START}(?:[A-Z]{{2}}\d\d ?[A-Z]{{3}}|\d[A-Z]{{3}}\d{{3}}|[A-Z]{{1,3}}-[A-Z]{{1,2}}[ -]?\d{{3,4}}"
        rf"|[A-Z]{{2}}-\d{{3}}-[A-Z]{{2}}|(?!ISO|IEC|RFC|RTX|GTX|CVE|MID|PRE)[A-Z]{{3}}-\d{{4}}){_END}",
    ),
    _shape("CASE", rf"{_START}(?:\d:)?\d{{2,4}}-[A-Za-z]{{2,4}}-\d{{3,7}}{_END}(?:-[A-Z]{{2,4}}\b)?"),
    _shape("CASE", rf"\b(?i:nos?|nr)\.? ?(?P<it>(?=[^\s\0]{{0,20}}(?:\d/\d|\d{{5}})){_CODE})", _no_amount),
    _shape("CASE", rf"{_NUMBER_START}\d{{4,7}}/\d\d(?:\d\d)?{_NUMBER_END}", _no_quantity),
    _shape(
        "ID",
        rf"{_START}(?!{_CURRENCY})(?=[A-Za-z\d-]{{0,40}}\d)[A-Za-z\d]++(?:(?<=[A-Z])-\d++)?",
        _is_serial,
    ),
    _shape("ID", rf"{_NUMBER_START}\d{{9,}}+{_NUMBER_END}", _no_quantity),
    _shape(
        "ID",
        rf"{_NUMBER_START}(?<!\d )\d{{1,8}}+(?:[ .-]\d{{1,8}}+){{1,6}}+{_NUMBER_END}(?! \d)",
        _is_grouped,
    ),
]
_NEXT_CASE = re.compile(r"(?:,? and |, )(?P<it>\d{1,7}/\d{2,4})(?![\d/])")
_POSTCODE_AFTER = re.compile(
    rf"\.?[,\s]{{1,3}}(?:(?:{_PROPER},? ){{1,3}}(?P<last>\d{{4,6}}(?:-\d{{4}})?)(?! ?\w*\d)"
    rf"|(?P<first>\d{{4}} ?[A-Z]{{2}}|\d{{4,5}}|\d\d-\d{{3}}|\d{{3}} \d\d) [A-Z])"
)


# A line break in running text, with its indent or quoting. Not one before an item of a numbered list.
_WRAP = re.compile(r"(?<=[\w,)-]) ?\r?\n[ \t>]{0,8}+(?!\d{1,2}[.)] )(?=[\w(])")
_MAY_WRAP = ("PHONE", "CARD", "IBAN", "ACCOUNT", "ID", "CASE", "ADDRESS", "POSTCODE")


def find(text: str) -> list[Entity]:
    """Every match of every shape, labelled with its kind. They may overlap."""
    found = [*(Entity(*span, "SECRET") for span in secrets.find(text)), *_matches(text, _SHAPES)]
    return [*found, *_wrapped(text, found)]


def _wrapped(text: str, found: list[Entity]) -> Iterator[Entity]:
    """The matches that go over a line break. A column of numbers, or of whole identifiers, stays apart."""
    starts, ends = {entity.start for entity in found}, {entity.end for entity in found}
    characters = list(text)
    for wrap in _WRAP.finditer(text):
        start, end = wrap.span()
        around = (
            text[max(0, start - 40) : start].rpartition("\n")[2] + text[end : end + 40].partition("\n")[0]
        )
        if re.search("[A-Za-z]", around) and not (start in ends and end in starts):
            characters[start:end] = ["" if text[start - 1] == "-" else " "] + [""] * (end - start - 1)
    joined = "".join(characters)
    origins = [position for position, character in enumerate(characters) if character]
    shapes = [shape for shape in _SHAPES if shape.kind in _MAY_WRAP and joined != text]
    for start, end, kind in _matches(joined, shapes):
        first, last = origins[start], origins[end - 1] + 1
        if "\n" in text[first:last]:
            yield Entity(first, last, kind)


def _matches(text: str, shapes: list[_Shape]) -> Iterator[Entity]:
    for kind, pattern, holds in shapes:
        position = 0
        while match := pattern.search(text, position):
            if not holds(match):
                position = match.start() + 1  # A true match may start inside a false one.
                continue
            start, position = _span(match)
            yield Entity(start, position, kind)
            while kind == "CASE" and (more := _NEXT_CASE.match(text, position)):
                start, position = more.span("it")
                yield Entity(start, position, kind)
            if kind == "ADDRESS" and (code := _POSTCODE_AFTER.match(text, position)):
                yield Entity(*code.span("last" if code["last"] else "first"), "POSTCODE")
