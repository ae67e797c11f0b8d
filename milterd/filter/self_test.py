"""The test message of `doctor --send`: it is always flagged, never rejected, and never learned.

Its mark is made with the store's key. Otherwise any sender could copy it, to get past `reject_above` and the
history.
"""

import hmac

from milterd.filter.stamp import sign
from milterd.message.read import Message

SELF_TEST_HEADER = "X-Milterd-Self-Test"

_NAME = SELF_TEST_HEADER.lower()


def self_test_mark(secret: bytes, message_id: str) -> str:
    return sign(secret, b"self-test", message_id)


def is_self_test(secret: bytes, message: Message) -> bool:
    marks = message.all_values(_NAME)
    if not marks or not marks[-1].isascii():  # `compare_digest` takes no other text
        return False
    return hmac.compare_digest(marks[-1], self_test_mark(secret, message.header("message-id")))
