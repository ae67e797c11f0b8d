"""What a mail client shows of an invitation (RFC 5545)."""

import re

_FOLD = re.compile(rb"\r?\n[ \t]")
_SHOWN = re.compile(
    r'\n(?i:SUMMARY|DESCRIPTION|LOCATION|COMMENT|URL)(?=[;:])(?>[^":\n]++|"[^"\n]*+")*+:(.*+)'
)


def unfolded(data: bytes) -> bytes:
    """§3.1: a line may be folded anywhere, even inside a character."""
    return _FOLD.sub(b"", data)


def invitation_text(calendar: str) -> str:
    text = "\n".join(_SHOWN.findall(calendar))
    return text.replace("\\n", "\n").replace("\\N", "\n").replace("\\", "")
