"""JSON Schema's formats, as ECMA-262 patterns that follow the grammars in their RFCs.

Where a pattern is narrower than its standard, docs/formats.md says how. None is wider.
"""

from __future__ import annotations

import functools

from .characters import ALL_CHARACTERS
from .expressions import Expr, intersection, repeat, shared
from .regex import Spell, ecma_pattern


def _any(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"


def _list(item: str, separator: str) -> str:
    return f"{item}(?:{separator}{item})*"


_HEX = "[0-9A-Fa-f]"
_NATURAL = r"(?:0|[1-9]\d*)"

# Dates and times: RFC 3339, less the year 0000 and leap seconds, which few programs can read.
_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DAY_OF_ANY_YEAR = _any(
    r"(?:0[13578]|1[02])-(?:0[1-9]|[12]\d|3[01])",
    r"(?:0[469]|11)-(?:0[1-9]|[12]\d|30)",
    r"02-(?:0[1-9]|1\d|2[0-8])",
)
_DATE = _any(f"{_YEAR}-{_DAY_OF_ANY_YEAR}", rf"(?:\d\d{_FOURTH}|{_FOURTH}00)-02-29")
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d+)?(?:[Zz]|[+-]{_CLOCK})"


def _duration(n: str) -> str:
    time = "T" + _any(f"{n}H(?:{n}M(?:{n}S)?)?", f"{n}M(?:{n}S)?", f"{n}S")
    date = _any(f"{n}Y(?:{n}M(?:{n}D)?)?", f"{n}M(?:{n}D)?", f"{n}D")
    return "P" + _any(f"{date}(?:{time})?", time, f"{n}W")


# Addresses: RFC 3986.
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"


def _ipv6() -> str:
    group = f"{_HEX}{{1,4}}"

    def gap_after(most: int) -> str:
        return f"(?:{group}(?::{group}){{0,{most - 1}}})?::" if most else "::"

    heads = [f"(?:{group}:){{6}}", *(f"{gap_after(n)}(?:{group}:){{{5 - n}}}" for n in range(6))]
    last_two = _any(f"{group}:{group}", _IPV4)
    return _any(_any(*heads) + last_two, gap_after(6) + group, gap_after(7))


_IPV6 = _ipv6()

# Host names: RFC 1123. Whether Punycode is valid is not regular, so no label starts with "xn--".
_ALNUM, _INNER = "[A-Za-z0-9]", "[A-Za-z0-9-]"
_HOST_NAME_LENGTH = 253
_NOT_PUNYCODE = _any(
    f"[A-WYZa-wyz0-9]{_INNER}{{3}}",
    f"[Xx][A-MO-Za-mo-z0-9-]{_INNER}{{2}}",
    f"[Xx][Nn](?:{_ALNUM}{_INNER}|-{_ALNUM})",
)


def _label(longest: int) -> str:
    short = f"{_ALNUM}(?:{_INNER}{{0,2}}{_ALNUM})?"
    return _any(short, f"{_NOT_PUNYCODE}{_INNER}{{0,{longest - 5}}}{_ALNUM}")


_HOST_NAME = _list(_label(63), r"\.")

# Letters that IDNA 2008 allows in any order: Latin, Greek, Cyrillic, kana, Han and Hangul. Eleven
# of them take at most 61 bytes of Punycode, and four such labels fit a host name.
_IDN_LETTER = (
    "[a-z0-9ß-öø-ÿāăąćĉċčďđēĕėęěĝğġģĥħĩīĭįıĵķĺļľłńņňŋōŏőœŕŗřśŝşšţťŧũūŭůűųŵŷźżž"
    r"\u03ac-\u03ce\u0430-\u045f\u3041-\u3096\u30a1-\u30fa\u30fc\u4e00-\u9fa5\uac00-\ud7a3]"
)
_IDN_LABEL = _any(
    f"{_IDN_LETTER}{{1,11}}", f"{_IDN_LETTER}{{1,5}}-{_IDN_LETTER}{{1,5}}", _label(61)
)
_IDN_NAME = rf"{_IDN_LABEL}(?:\.{_IDN_LABEL}){{0,3}}"

# Mailboxes: RFC 5321 and RFC 6531.
_ATOM_CHARACTERS = r"A-Za-z0-9!#$%&'*+/=?^_`{|}~\-"
_MAIL_DOMAIN = _any(_list(f"{_ALNUM}+", r"(?:\.|-+)"), rf"\[(?:{_IPV4}|[Ii][Pp][Vv]6:{_IPV6})\]")


def _local_part(more: str) -> str:
    quoted = rf'"(?:[ !#-\[\]-~{more}]|\\[ -~])*"'
    return _any(_list(f"[{_ATOM_CHARACTERS}{more}]+", r"\."), quoted)


# Identifiers: RFC 3986, RFC 3987 and RFC 6570.
_PERCENT = f"%{_HEX}{{2}}"
_UNRESERVED = r"A-Za-z0-9._~!$&'()*+,;=\-"  # With the sub-delimiters, which always go with them.
_INTERNATIONAL = r"\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\u{e1000}-\u{efffd}" + "".join(
    rf"\u{{{plane:x}0000}}-\u{{{plane:x}fffd}}" for plane in range(1, 14)
)
_PRIVATE = r"\ue000-\uf8ff\u{f0000}-\u{ffffd}\u{100000}-\u{10fffd}"
_SCHEME = "[A-Za-z][A-Za-z0-9+.-]*"


def _unit(more: str) -> str:
    return f"(?:[{_UNRESERVED}{more}]|{_PERCENT})"


def _query_and_fragment(more: str = "", private: str = "") -> str:
    return rf"(?:\?{_unit(more + private + ':@/?')}*)?(?:#{_unit(more + ':@/?')}*)?"


def _identifier(*, relative: bool, more: str = "", private: str = "") -> str:
    literal = rf"\[(?:{_IPV6}|[Vv]{_HEX}+\.[{_UNRESERVED}:]+)\]"
    authority = rf"//(?:{_unit(more + ':')}*@)?(?:{literal}|{_unit(more)}*)(?::\d*)?"
    path = _unit(more + ":@/") + "*"
    rootless = _unit(more + ":@") + path
    rooted = _any(f"{authority}(?:/{path})?", f"/(?:{rootless})?")
    if relative:
        no_scheme = f"{_unit(more + '@')}+(?:/{path})?"
        start = _any(f"(?:{_SCHEME}:)?{rooted}?", f"{_SCHEME}:{rootless}", no_scheme)
    else:
        start = f"{_SCHEME}:{_any(rooted, rootless)}?"
    return start + _query_and_fragment(more, private)


_VARIABLE = _list(rf"(?:\w|{_PERCENT})+", r"\.") + r"(?::[1-9]\d{0,3}|\*)?"
_TEMPLATE_TEXT = rf"[!#$&-;=?-\[\]_a-z~{_INTERNATIONAL}{_PRIVATE}]"
_TEMPLATE = _any(_TEMPLATE_TEXT, _PERCENT, rf"\{{[+#./;?&]?{_list(_VARIABLE, ',')}\}}") + "*"

_POINTER = "(?:/(?:[^~]|~[01])*)?"


def _uuid(version: str = _HEX, variant: str = _HEX) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


def _regex(*, for_python: bool) -> str:
    """Patterns whose groups nest three deep at most, with no group names or references."""
    runs = ("0123456789", "abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    span = _any(*(f"{low}-[{low}-{run[-1]}]" for run in runs for low in run))
    escape = rf"\\(?:[dDsSwWfnrtv!-/:-@\[-`{{-~]|x{_HEX}{{2}}|u{_HEX}{{4}}"
    escape += ")" if for_python else "|c[A-Za-z])"
    member = _any(r"[^\\\]^-]", escape, span)
    members = rf"(?:{member}|-)(?:{member}|\^)*-?"
    bracket = rf"\[\^?(?:{members}){'' if for_python else '?'}\]"
    ordered = _any(*(f"{low},[{low}-9]" for low in range(10)), r"\d,[1-9]\d", r"\d\d?,[1-9]\d\d\d?")
    count = rf"(?:(?:[*+?]|\{{(?:\d{{1,4}},?|{ordered})\}})\??)?"
    atoms = _any(r"[^\\^$*+?()\[\]{}|]", escape, bracket)
    looks = "[=!]" if for_python else "<?[=!]"
    pattern = _any(atoms + count, r"[|^$]|\\[bB]") + "*"
    for _ in range(3):
        repeatable = _any(atoms, rf"\((?:\?:)?{pattern}\)")
        pattern = _any(repeatable + count, r"[|^$]|\\[bB]", rf"\(\?{looks}{pattern}\)") + "*"
    return pattern


_STANDARD = {
    "date": _DATE,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "duration": _duration(r"\d+"),
    "email": f"{_local_part('')}@{_MAIL_DOMAIN}",
    "hostname": _HOST_NAME,
    "idn-email": _local_part(r"\x80-\u{10ffff}") + "@" + _any(_MAIL_DOMAIN, _IDN_NAME),
    "idn-hostname": _any(_HOST_NAME, _IDN_NAME),
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "iri": _identifier(relative=False, more=_INTERNATIONAL, private=_PRIVATE),
    "iri-reference": _identifier(relative=True, more=_INTERNATIONAL, private=_PRIVATE),
    "json-pointer": _POINTER,
    "regex": _regex(for_python=False),
    "relative-json-pointer": f"{_NATURAL}(?:#|{_POINTER})",
    "time": _TIME,
    "uri": _identifier(relative=False),
    "uri-reference": _identifier(relative=True),
    "uri-template": _TEMPLATE,
    "uuid": _uuid(),
}

# For Python types: what pydantic's validators take, under the names that its schemas use.
_PORT = r"(?:\d{1,4}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])"
_IPV4_INTERFACE = rf"{_IPV4}(?:/(?:[12]?\d|3[0-2]))?"
_IPV6_INTERFACE = rf"{_IPV6}(?:/(?:[1-9]?\d|1[01]\d|12[0-8]))?"
_WORDS = _list(f"{_ALNUM}+", "-")
_NAME = rf"(?:{_WORDS}\.)*[A-Za-z](?:-?{_ALNUM})*"
_AFTER_SCHEME = (
    rf"://(?:{_NAME}|{_IPV4}|\[{_IPV6}\])(?::{_PORT})?(?:/{_unit(':@/')}*)?{_query_and_fragment()}"
)


def _base64(digit: str) -> str:
    return f"(?:{digit}{{4}})*(?:{digit}{{2}}==|{digit}{{3}}=)?"


_TYPED = {
    **_STANDARD,
    "base64": _base64("[A-Za-z0-9+/]"),
    "base64url": _base64(r"[\w-]"),
    "duration": _duration(r"\d{1,5}"),
    "email": _list(f"[{_ATOM_CHARACTERS}]+", r"\.") + rf"@(?:{_WORDS}\.)+[A-Za-z]{{2,}}",
    "ipv4interface": _IPV4_INTERFACE,
    "ipv6interface": _IPV6_INTERFACE,
    "ipvanyaddress": _any(_IPV4, _IPV6),
    "ipvanyinterface": _any(_IPV4_INTERFACE, _IPV6_INTERFACE),
    "regex": _regex(for_python=True),
    "uri": f"https?{_AFTER_SCHEME}",
    **{f"uuid{version}": _uuid(str(version), "[89ABab]") for version in range(1, 9)},
}

FORMATS = frozenset(_STANDARD)


@functools.lru_cache(maxsize=256)
def format_expression(name: str, spell: Spell, *, typed: bool = False) -> Expr | None:
    """The strings of a format, or None if it is unknown. `typed`: pydantic must parse them too."""
    pattern = (_TYPED if typed else _STANDARD).get(name)
    if pattern is None:
        return None
    expr = ecma_pattern(f"^(?:{pattern})$", spell)
    if name in ("hostname", "idn-hostname"):
        return shared(intersection(expr, repeat(spell(ALL_CHARACTERS), 1, _HOST_NAME_LENGTH)))
    return expr
