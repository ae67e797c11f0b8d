"""The socket by which a command reaches the milterd that serves the same configuration file.

It is an abstract Unix socket, so it needs no folder and goes with its process. Any local user can connect
to such a socket, so each side checks who the other is.
"""

import hashlib
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

from milterd.errors import MilterdError, cause_of

_RELOAD, _DONE = b"reload", b"ok"
_REQUEST_SECONDS = 1
_RELOAD_SECONDS = 80  # systemd gives up after 90
_CREDENTIALS = struct.Struct("iII")  # unix(7): process, user and group


def is_serving(config_file: Path | None) -> bool:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as daemon:
        daemon.settimeout(_REQUEST_SECONDS)
        return config_file is not None and not daemon.connect_ex(_address(config_file))
    return False


def ask_to_reload(config_file: Path) -> None:
    """Returns once the new configuration is in use. Raises MilterdError if it was refused."""
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.settimeout(_RELOAD_SECONDS)
        if daemon.connect_ex(_address(config_file)):
            raise MilterdError(f"{config_file}: no running milterd uses this file")
        if not _is_trusted(daemon):
            raise MilterdError("only root and the service's user can reload milterd")
        try:
            daemon.sendall(_RELOAD)
            answer = b"".join(iter(lambda: daemon.recv(4096), b""))
        except OSError as error:
            raise MilterdError(f"milterd did not answer: {cause_of(error)}") from None
    if answer != _DONE:
        raise MilterdError(f"not reloaded: {answer.decode(errors='replace') or 'milterd is stopping'}")


def listen_for_commands(config_file: Path) -> socket.socket:
    return socket.create_server(_address(config_file), family=socket.AF_UNIX)


def accept_reload(listening: socket.socket) -> socket.socket | None:
    """The connection of a command that now waits for `answer_reload`, if that is what has come."""
    with suppress(OSError), listening.accept()[0] as command:
        command.settimeout(_REQUEST_SECONDS)
        if _is_trusted(command) and command.recv(len(_RELOAD)) == _RELOAD:
            return command.dup()
    return None


def answer_reload(command: socket.socket, refusal: str | None) -> None:
    with command, suppress(OSError):
        command.sendall(_DONE if refusal is None else refusal.encode(errors="replace"))


def _address(config_file: Path) -> str:
    """By the folder's inode, since editors replace the file and containers share paths."""
    folder = config_file.parent.stat()
    place = os.fsencode(f"{folder.st_dev}:{folder.st_ino}/{config_file.name}")
    return f"\0milterd-{hashlib.sha256(place).hexdigest()[:32]}"


def _is_trusted(connection: socket.socket) -> bool:
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    theirs: int = _CREDENTIALS.unpack(peer)[1]
    return theirs in (0, os.geteuid()) or not os.geteuid()
