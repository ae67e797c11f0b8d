"""The systemd unit, with this installation's paths."""

import re
import shlex
import sys
from pathlib import Path

import milterd
from milterd.admin.init.fitting import MailHost
from milterd.admin.scripts import UNIT_FILE
from milterd.config import SYSTEM_CONFIG, SYSTEM_STATE, Config

_PACKAGE = Path(milterd.__file__).parent
# A wheel carries the units inside the package; a checkout has them beside it.
UNITS = (
    _PACKAGE / "bundled_systemd" if (_PACKAGE / "bundled_systemd").is_dir() else _PACKAGE.parent / "systemd"
)
_SHIPPED_COMMAND = f"/usr/bin/env milterd --config {SYSTEM_CONFIG}"
_HOMES = ("/home", "/root")


def unit_text(host: MailHost, config: Config) -> str:
    settings = {"User": host.service_user}
    if config.imap and (secret := config.imap.password_file or config.imap.user_passwords_file):
        settings["LoadCredential"] = f"{secret.name}:{secret}".replace("%", "%%")
    if any(
        path.is_relative_to(home)
        for path in (host.folder, _PACKAGE, Path(sys.base_prefix))
        for home in _HOMES
    ):
        settings["ProtectHome"] = "read-only"
    start = " ".join(_quoted(word).replace("$", "$$") for word in command(config))
    lines = []
    for line in (UNITS / UNIT_FILE).read_text().splitlines()[1:]:  # the first says that `init` copies it
        key = line.partition("=")[0]
        lines.append(f"{key}={settings[key]}" if key in settings else line.replace(_SHIPPED_COMMAND, start))
        if key == "ReadWritePaths" and state_folder(config) != SYSTEM_STATE:
            lines.append(f"ReadWritePaths={_quoted(str(state_folder(config)))}")
    return "\n".join(lines) + "\n"


def user_of_unit(folder: Path) -> str | None:
    """Who runs the unit that was written there before."""
    file = folder / UNIT_FILE
    found = re.search(r"(?m)^User=(\S+)", file.read_text(errors="replace")) if file.exists() else None
    return found[1] if found else None


def state_folder(config: Config) -> Path:
    return config.store.path.parent if config.store.path else SYSTEM_STATE


def command(config: Config) -> list[str]:
    # -P: nothing is imported from the working folder.
    return [sys.executable, "-P", "-m", "milterd", "--config", str(config.file)]


def _quoted(word: str) -> str:
    """systemd.syntax(7), "Quoting"; and systemd.unit(5), "Specifiers"."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return escaped if shlex.quote(word) == word else f'"{escaped}"'
