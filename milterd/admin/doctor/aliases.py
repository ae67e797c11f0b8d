"""Whether the alias files can be read, and are the ones that Postfix uses."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from milterd.addresses import read_aliases
from milterd.admin.doctor.finding import Finding
from milterd.admin.postfix import addressing
from milterd.admin.postfix.names import is_connected
from milterd.admin.postfix.setup import PostfixSetup
from milterd.config import Config
from milterd.errors import MilterdError

# The settings of a MySQL, PostgreSQL, SQLite or LDAP table; or a line of a regexp or PCRE table.
_NO_ALIAS_FILE = re.compile(
    r"(?m)^(?:(?:query|query_filter|dbname|dbpath|hosts|search_base)\s*=|(?:if )?!?/)"
)


def check_aliases(config: Config) -> Iterator[Finding]:
    yield from map(_check_file, config.addresses.aliases)
    postfix = PostfixSetup.read() if config.listen else None
    # The LMTP door sees only final recipients.
    if postfix and any(one.door != "lmtp" and is_connected(postfix, one) for one in config.listen):
        yield from _compare(config, postfix)


def _check_file(file: Path) -> Finding:
    try:
        skipped = read_aliases([file]).skipped
    except MilterdError as error:
        return Finding("fault", "aliases", str(error), "correct that file, or [addresses] aliases")
    if _NO_ALIAS_FILE.search(file.read_text(errors="replace")):
        text = f"{file} is a table of SQL, LDAP or patterns, and milterd reads only plain alias files"
        return Finding(
            "fault", "aliases", text, "take it out of [addresses] aliases; the lmtp door needs none"
        )
    if skipped:
        text = (
            f"{skipped[0]}: expected an address and then where its mail goes; lines skipped: {len(skipped)}"
        )
        return Finding("advice", "aliases", text, "correct or remove those lines")
    return Finding("ok", "aliases", str(file))


def _compare(config: Config, postfix: PostfixSetup) -> Iterator[Finding]:
    settings, theirs = config.addresses, addressing.alias_files(postfix)
    cost = "so that mail gets the site's score, not its owner's"
    for file in theirs.readable:
        if file not in settings.aliases and file.stat().st_size:
            text = f"milterd does not follow the aliases in {file}, {cost}"
            yield Finding("advice", "aliases", text, "add it to [addresses] aliases")
    for table in theirs.others:
        text = f"milterd cannot read the aliases in {table}, {cost}"
        yield Finding("advice", "aliases", text, "the lmtp door needs no alias file")
    if settings.aliases and settings.local_domains is None:
        text = "an alias with no domain is applied in every domain, and Postfix applies it only in its own"
        origin, local = (
            json.dumps(addressing.origin(postfix) or ""),
            json.dumps(addressing.local_domains(postfix)),
        )
        yield Finding(
            "advice", "aliases", text, f"in [addresses], set origin = {origin} and local_domains = {local}"
        )
