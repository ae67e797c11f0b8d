"""The errors that a user can act on. The command line prints them as one line, with no traceback."""

import os
import socket
import ssl


class MilterdError(Exception):
    """Its text names the file or setting at fault, and the cause."""


class ConfigError(MilterdError):
    """A setting, a rule or another file that an administrator writes is wrong."""


class StoreError(MilterdError):
    """The store cannot be opened, read or written."""


class NoStoreError(StoreError):
    """There is no store where the settings say."""


class StoreAccessError(StoreError):
    """The file's permissions, or its disk, stand in the way."""


class NewerStoreError(StoreError):
    """A later release wrote the store."""


def cause_of(error: BaseException) -> str:
    """What may be logged, stored or shown of any error.

    The text of a library's or a server's error can quote mail or a password, so only its kind is given.
    Use this wherever such an error is caught, in place of `str(error)`.
    """
    if isinstance(error, MilterdError):
        return str(error)
    if isinstance(error, ssl.SSLError):  # these are OpenSSL's own fixed words
        reason = getattr(error, "verify_message", None) or getattr(error, "reason", None)
        return f"TLS: {reason or type(error).__name__}"
    if isinstance(error, socket.gaierror):
        return str(error.strerror)
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return os.strerror(error.errno)
    return "timed out" if isinstance(error, TimeoutError) else type(error).__name__
