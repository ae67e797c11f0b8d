"""How much of a message is read. Past a limit the rest is left unread, and that fact is a feature."""

HEADERS = 1_000
HEADER_BYTES = 256 * 1024
NESTING = 50
PARTS = 1_000
TEXT_BYTES = 3 * 1024 * 1024
TAGS = 200_000
LINKS = 2_000

OVER_LIMIT = "over-limit"
