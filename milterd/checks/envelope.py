"""What the SMTP session says of a message's sender."""

from typing import NamedTuple


class Envelope(NamedTuple):
    """A door leaves out what it was not told."""

    #: The IP address of the client that handed the message to the site's Postfix.
    client: str = ""
    helo: str = ""
    #: MAIL FROM, without angle brackets. It is empty for a bounce, and None if it is not known.
    sender: str | None = None
    #: The site's own mail: from a user who has logged in, or from one of the site's own programs.
    is_own: bool = False
    #: Postfix has removed its Received header, which alone would show a login behind the queue.
    may_be_own: bool = False
