"""Messages inside messages, for learning. Scoring must not use these: any sender can forge a wrapper."""

import re

_ORIGINAL = re.compile(rb"\n(--.++)\nContent-Type: [\w/]++; x-spam-type=original\r?\n(?>[^\r\n].*+\n)*+\r?\n")


def unwrapped(raw: bytes) -> bytes:
    """The original inside a wrapper of SpamAssassin's `report_safe`. Other mail is returned as it is."""
    found = _ORIGINAL.search(raw, 0, 64 * 1024)
    if not found or (end := raw.rfind(b"\n" + found[1].rstrip() + b"--")) < found.end():
        return raw
    return raw[found.end() : end].removesuffix(b"\r")
