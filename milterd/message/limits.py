"""How much of a message is read. Passing a limit is a feature, and must not hide what comes after it."""

from collections.abc import Sequence

HEADERS = 1_000
HEADER_BYTES = 256 * 1024
PARTS = 10_000  # as many as Dovecot shows to a mail client
DASHED_LINES = 200_000  # lines that start like a boundary
ENCODED_NESTING = 10  # attached messages in base64 or quoted-printable, one inside the other
SOURCE_BYTES = 8 * 1024 * 1024
TEXT_CHARACTERS = 2_000_000
TAGS = 200_000
LINKS = 2_000

OVER_LIMIT = "over-limit"


def fair_share(sizes: Sequence[int], total: int) -> int:
    """The size to which the largest must be cut, so that all fit in `total`."""
    for done, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - done)
        if size > share:
            return share
        total -= size
    return max(sizes, default=0)


def both_ends(text: str, most: int) -> str:
    """Cut out the middle of a long text. Filler stands before or after what it is meant to hide."""
    return text if len(text) <= most else f"{text[: most // 2]} {text[len(text) - most // 2 + 1 :]}"
