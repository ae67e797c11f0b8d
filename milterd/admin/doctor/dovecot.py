"""Whether this host's Dovecot files flagged mail in Junk. Only root can read all of its configuration."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from milterd.admin.doctor.finding import RECONNECT, Finding
from milterd.admin.dovecot_setup import DovecotSetup
from milterd.admin.dovecot_snippets import SIEVE_SCRIPT, V2_3
from milterd.admin.installed import dovecot_file, dovecot_version
from milterd.admin.postfix.delivery import NO_SIEVE, dovecot_protocols
from milterd.admin.postfix.setup import PostfixSetup
from milterd.admin.scripts import DOVECOT_FILE
from milterd.config import Config

_COMMENT = re.compile(r"(?s)/\*.*?\*/|#[^\n]*")
_FILES_SPAM = re.compile(r'(?is)"x-spam-flag".*\bfileinto\b')


def check_dovecot(config: Config) -> Iterator[Finding]:
    if not config.listen or not config.file or os.geteuid() or not dovecot_file().exists():
        return
    version, dovecot = dovecot_version(), DovecotSetup.read()
    name = f"version {'.'.join(map(str, version))}"
    if not dovecot:
        fix = f"`doveconf -n` names the line; if it is one of milterd's, {RECONNECT}"
        yield Finding("fault", "Dovecot", f"{name} cannot read its configuration", fix)
    elif version < V2_3:
        yield Finding("advice", "Dovecot", f"{name} is older than any that milterd is made for", "upgrade it")
    elif not config.bayes.flag:
        yield Finding("ok", "Dovecot", name)
    else:
        yield _check_sieve(config, config.file, dovecot, name)


def _check_sieve(config: Config, file: Path, dovecot: DovecotSetup, name: str) -> Finding:
    postfix = PostfixSetup.read()
    protocols = dovecot_protocols(postfix, config.site.domains) if postfix else ["lmtp"]
    if not protocols:
        return Finding("advice", "Dovecot", NO_SIEVE, "have Postfix deliver to Dovecot's LMTP service")
    if without := next((protocol for protocol in protocols if not dovecot.runs_sieve(protocol)), None):
        cause = f"protocol {without} runs no Sieve"
    elif not any(map(_files_spam, dovecot.site_scripts().values())):
        cause = "no Sieve rule for all users files it"
    else:
        return Finding("ok", "Dovecot", f"{name}; a Sieve rule files flagged mail")
    # A site that `init` did not set up may file mail in its own way.
    is_ours = any(file.with_name(one).exists() for one in (DOVECOT_FILE, SIEVE_SCRIPT.name))
    text = f"flagged mail stays in the inbox: {cause}"
    return Finding("fault" if is_ours else "advice", "Dovecot", text, RECONNECT)


def _files_spam(place: Path) -> bool:
    scripts = place.glob("*.sieve") if place.is_dir() else [place] * place.exists()
    return any(_FILES_SPAM.search(_COMMENT.sub("", file.read_text(errors="replace"))) for file in scripts)
