"""What several commands share: the configuration, and options of the same meaning."""

from pathlib import Path

import click

from milterd.addresses import Mailboxes
from milterd.config import Config, load_config
from milterd.errors import MilterdError

PATH = click.Path(path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
user_option = click.option("--user", metavar="ADDRESS", help="Act for this mailbox, not for the whole site.")


def config_path() -> Path | None:
    path: Path | None = click.get_current_context().find_root().params["config"]
    return path


def current_config() -> Config:
    return load_config(config_path())


def mailbox_of(config: Config, user: str | None) -> str | None:
    if user is None:
        return None
    # An unset shell variable must not turn one user's command into the whole site's.
    if not user.isprintable() or not (mailbox := Mailboxes(config.addresses).mailbox(user)):
        raise MilterdError(f'"{user}" is not the address of a mailbox')
    return mailbox
