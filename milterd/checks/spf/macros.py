"""Names in an SPF record, and the macros in them (RFC 7208 §7)."""

import re
from collections.abc import Mapping
from urllib.parse import quote

_LONGEST_NAME = 253
# The letters c, r and t are for explanations only.
_MACRO = re.compile(r"(?i)%(?:\{([slodiphv])(0*[1-9][0-9]{0,8})?(r?)([-.+,/_=]*)\}|([-%_]))")
_LITERALS = re.compile(r"[!-$&-~]*")
_TOP_LABEL = re.compile(r"(?i)(?![0-9]+$)[a-z0-9](?:[a-z0-9-]*[a-z0-9])?")
_ESCAPES = {"%": "%", "_": " ", "-": "%20"}


def is_macro_string(text: str) -> bool:
    return bool(_LITERALS.fullmatch(_MACRO.sub("", text)))


def is_domain_spec(text: str) -> bool:
    """§7.1: it ends in a macro, or in a dot and a top-level label."""
    if not text or not is_macro_string(text):
        return False
    after_macros = _MACRO.split(text)[-1]
    _, dot, last = after_macros.removesuffix(".").rpartition(".")
    return not after_macros or bool(dot and _TOP_LABEL.fullmatch(last))


def expand(spec: str, values: Mapping[str, str]) -> str:
    """§7.3. `values` has the text of each macro letter."""

    def replacement(macro: re.Match[str]) -> str:
        letter, number, reverse, delimiters, escape = macro.groups()
        if escape:
            return _ESCAPES[escape]
        parts = re.split(f"[{re.escape(delimiters or '.')}]", values[letter.lower()][-_LONGEST_NAME:])
        text = ".".join((parts[::-1] if reverse else parts)[-int(number or 0) :])
        return quote(text, safe="", errors="replace") if letter.isupper() else text

    name = _MACRO.sub(replacement, spec).removesuffix(".")
    if len(name) > _LONGEST_NAME:  # whole labels go, from the left
        name = name[-_LONGEST_NAME - 1 :].partition(".")[2]
    return name.lower()
