"""The doors: SMTP, LMTP and milter. They carry bytes, and ask the filter for header edits.

door = await open_door(listener, Scanner(config, filter))
...
await door.close()
"""

from milterd.transport.core.door import FINISH_SECONDS, Door
from milterd.transport.core.scanner import Scanner
from milterd.transport.core.sockets import listening_sockets
from milterd.transport.listen import open_door
from milterd.transport.smtp.certificate import Certificate
from milterd.transport.smtp.connection import NextHopError
from milterd.transport.smtp.next_hop import probe
from milterd.transport.smtp.xclient import require_xclient

__all__ = [
    "FINISH_SECONDS",
    "Certificate",
    "Door",
    "NextHopError",
    "Scanner",
    "listening_sockets",
    "open_door",
    "probe",
    "require_xclient",
]
