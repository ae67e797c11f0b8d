"""Whose mailboxes are read, and with what secret. No error raised here quotes a secret."""

import os
import ssl
import subprocess
from collections.abc import Iterator
from pathlib import Path

from milterd.config.imap import Command, ImapSettings
from milterd.config.schema import read_text
from milterd.errors import ConfigError


class Accounts:
    """The users, passwords and certificates as they are now. Make another to pick up changes."""

    def __init__(self, settings: ImapSettings) -> None:
        self.settings = settings
        self.tls = None if settings.security == "none" else _tls_context(settings.ca_file)
        self._master_password = _password(settings.password_file) if settings.password_file else ""
        self._passwords = _passwords(settings.user_passwords_file) if settings.user_passwords_file else {}
        self.logins = _logins(settings, [login for login, _ in self._passwords.values()])

    def has_other_secrets(self, other: "Accounts") -> bool:
        """A user who was added or removed does not count."""
        changed = (entry != other._passwords.get(login, entry) for login, entry in self._passwords.items())
        return self._master_password != other._master_password or any(changed)

    def sasl(self, login: str) -> tuple[str, str]:
        """The SASL mechanism and response that open `login`'s mailbox."""
        settings = self.settings
        if settings.token_command:
            token = _output("token_command", settings.token_command, settings.timeout, login).strip()
            if len(token.split()) != 1:
                raise ConfigError("imap: token_command must print one token and nothing else")
            return "XOAUTH2", f"user={login}\1auth=Bearer {token}\1\1"
        if settings.master_user:  # RFC 4616 §2: act as the first name, prove to be the second
            return "PLAIN", f"{login}\0{settings.master_user.strip()}\0{self._master_password}"
        if login.lower() not in self._passwords:
            raise ConfigError(f"{settings.user_passwords_file}: no password for {login}")
        return "PLAIN", f"\0{login}\0{self._passwords[login.lower()][1]}"


def _tls_context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise ConfigError(f"{ca_file}: {error.strerror}") from None


def _secret_lines(path: Path) -> list[str]:
    """Under systemd, a credential of the same name stands in for a file that only root may read."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    if folder and Path(folder, path.name).exists():
        path = Path(folder, path.name)
    return [line.strip() for line in read_text(path).split("\n")]


def _password(path: Path) -> str:
    lines = [line for line in _secret_lines(path) if line]
    if len(lines) != 1:
        raise ConfigError(f"{path}: expected the password alone on one line, but found {len(lines)} lines")
    return lines[0]


def _passwords(path: Path) -> dict[str, tuple[str, str]]:
    """Each login name and password, by the name in lower case."""
    entries: dict[str, tuple[str, str]] = {}
    for number, line in _entries(_secret_lines(path)):
        login, _, password = (part.strip() for part in line.partition(":"))
        if not password or not _is_login(login):
            raise ConfigError(f"{path}:{number}: expected user:password")
        if entries.setdefault(login.lower(), (login, password))[1] != password:
            raise ConfigError(f"{path}:{number}: {login} already has another password")
    return entries


def _logins(settings: ImapSettings, with_passwords: list[str]) -> list[str]:
    sources = {"imap: users": list(settings.users)} if settings.users else {}
    if settings.users_file:
        sources[str(settings.users_file)] = read_text(settings.users_file).split("\n")
    if settings.users_command:
        printed = _output("users_command", settings.users_command, settings.timeout)
        sources["imap: users_command"] = printed.split("\n")
    logins: dict[str, str] = {}
    for source, lines in sources.items():
        for number, login in _entries(lines):
            if not _is_login(login):  # not quoted: it may be a line of the password file
                raise ConfigError(f"{source}:{number}: expected one login name and nothing else")
            logins.setdefault(login.lower(), login)
    if not (logins if sources else with_passwords):
        raise ConfigError(f"{', '.join(sources) or settings.user_passwords_file}: names no user")
    return list(logins.values()) or with_passwords


def _entries(lines: list[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            yield number, line


def _is_login(text: str) -> bool:
    return bool(text) and text.isprintable() and not any(separator in text for separator in " :,")


def _output(name: str, command: Command, timeout: float, login: str = "") -> str:
    words = [word.replace("{user}", login) for word in command.words]
    try:
        done = subprocess.run(
            words, cwd=command.folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise ConfigError(f"imap: {name}: {words[0]} took more than {timeout:g} s") from None
    except OSError as error:
        raise ConfigError(f"imap: {name}: {words[0]}: {error.strerror}") from None
    if done.returncode:
        # What a token command says may hold a secret.
        said = "" if login else done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ConfigError(f"imap: {name}: {words[0]} exited with status {done.returncode}. {said}".strip())
    return done.stdout.decode("utf-8-sig", errors="replace")
