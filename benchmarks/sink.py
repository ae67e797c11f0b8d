"""A next hop for SMTP and LMTP that keeps nothing, and refuses mail that reaches it unscored.

Postfix's smtp-sink would not do: it offers no XCLIENT with ADDR, and cannot tell whether mail was scored.
"""

import asyncio
import re
import sys
from contextlib import closing, suppress

import uvloop

_GREETING = b"220 sink.example.org ESMTP\r\n"
_OFFERS = (
    b"250-sink.example.org\r\n250-PIPELINING\r\n250-8BITMIME\r\n250-SIZE 100000000\r\n"
    b"250 XCLIENT NAME ADDR PORT PROTO HELO\r\n"
)
_SCORE = re.compile(rb"X-Spam-Probability: (\S+)")


async def _session(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    lmtp, recipients = False, 0
    with closing(writer), suppress(ConnectionError, asyncio.IncompleteReadError):
        writer.write(_GREETING)
        while verb := (await reader.readline())[:4].upper():
            reply = b"250 2.0.0 ok\r\n"
            if verb in (b"EHLO", b"LHLO"):
                lmtp, reply = verb == b"LHLO", _OFFERS
            elif verb == b"XCLI":
                reply = _GREETING
            elif verb in (b"MAIL", b"RCPT"):
                recipients = recipients + 1 if verb == b"RCPT" else 0
            elif verb == b"DATA":
                writer.write(b"354 go on\r\n")
                score = _SCORE.search(await reader.readuntil(b"\r\n.\r\n"))
                reply = b"250 2.0.0 %s\r\n" % score[1] if score else b"554 5.6.0 it came unscored\r\n"
                reply *= recipients if lmtp else 1
            elif verb == b"QUIT":
                writer.write(b"221 2.0.0 bye\r\n")
                return
            writer.write(reply)


async def _serve(port: int) -> None:
    await (await asyncio.start_server(_session, "127.0.0.1", port, limit=100_000_000)).serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
