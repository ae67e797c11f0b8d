"""What several commands share: the configuration, and options of the same meaning."""

from pathlib import Path

import click

from milterd.addresses import Mailboxes
from milterd.config import Config, load_config

PATH = click.Path(path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
user_option = click.option("--user", metavar="ADDRESS", help="Act for this mailbox, not for the whole site.")


def config_path() -> Path | None:
    path: Path | None = click.get_current_context().find_root().params["config"]
    return path


def current_config() -> Config:
    return load_config(config_path())


def mailbox_of(config: Config, user: str | None) -> str | None:
    return Mailboxes(config.addresses).mailbox(user) if user else None
