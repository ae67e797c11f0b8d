"""The test message of `doctor --send`: it is always flagged, never rejected, and never learned.

The mark needs no secret. A sender who copies it only sends their own mail to Junk.
"""

from operator import itemgetter

from milterd.message.read import Message

SELF_TEST_HEADER = "X-Milterd-Self-Test"

_NAME = SELF_TEST_HEADER.lower()


def is_self_test(message: Message) -> bool:
    return _NAME in map(itemgetter(0), message.all_headers)
