"""Fit milterd's lines to this host's Postfix and Dovecot, so that applying them takes nothing away."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from milterd.admin import dovecot_snippets as snippets
from milterd.admin.dovecot_setup import DovecotSetup
from milterd.admin.init.plan import DOVECOT_LMTP, SECRET
from milterd.admin.init.users import uses_listing
from milterd.admin.installed import dovecot_version
from milterd.admin.postfix import addressing
from milterd.admin.postfix.connect import with_door
from milterd.admin.postfix.delivery import NO_SIEVE, dovecot_protocols
from milterd.admin.postfix.edits import Edits
from milterd.admin.postfix.names import mentions
from milterd.admin.postfix.setup import PostfixSetup, Service
from milterd.config import Config
from milterd.config.serving import Listener
from milterd.errors import ConfigError

MASTER_FILE = snippets.MASTER_USERS_FILE.name
SIEVE_FILE = snippets.SIEVE_SCRIPT.name

# What is assumed where Postfix is on another host.
_STOCK_POSTFIX = PostfixSetup().with_services(Service("smtp", "inet", "smtpd"))


@dataclass(frozen=True)
class MailHost:
    """The host that milterd is fitted to."""

    folder: Path
    service_user: str
    #: master.cf's name for the service on port 25. None: find it.
    smtp_service: str | None
    #: As it is now, and as it is without milterd. None: there is no Postfix here.
    postfix: PostfixSetup | None
    plain_postfix: PostfixSetup | None
    dovecot: DovecotSetup


def postfix_edits(host: MailHost, config: Config) -> Edits:
    """Raises ConfigError if a door cannot be added without breaking what Postfix does now."""
    plain = wanted = host.plain_postfix or _STOCK_POSTFIX
    public = plain.port_25()
    if host.smtp_service:
        if not host.postfix:
            plain = wanted = PostfixSetup().with_services(Service(host.smtp_service, "inet", "smtpd"))
        if f"{host.smtp_service}/inet" not in plain.services:
            raise ConfigError(f'--smtp-service: master.cf has no "{host.smtp_service} inet" service')
        public = [plain.services[f"{host.smtp_service}/inet"]]
    for listener in config.listen:
        _require_unused(plain, listener)
    for listener in {listener.door: listener for listener in reversed(config.listen)}.values():
        wanted = with_door(wanted, listener, [wanted.services.get(one.key, one) for one in public])
    return Edits.leading_to(wanted, plain, host.postfix or plain)


def _require_unused(postfix: PostfixSetup, listener: Listener) -> None:
    """Or one door would be sent the protocol of another."""
    places = (postfix.main, *(service.options for service in postfix.services.values()))
    named = (name for place in places for name, value in place.items() if mentions(value, listener.address))
    if listener.door != "front" and (name := next(named, None)):
        raise ConfigError(
            f"Postfix's {name} uses {listener.address} already. If that is an earlier door of milterd's, run "
            "`milterd disconnect` with the earlier configuration; if not, choose another address"
        )


def has_master_user(host: MailHost, config: Config) -> bool:
    """Whether the learner logs in as the master user that `init` makes."""
    return bool(config.imap and config.imap.password_file == host.folder / SECRET)


def dovecot_lines(host: MailHost, config: Config) -> str:
    version, text = dovecot_version() or snippets.V2_4, ""
    if has_master_user(host, config):
        text += snippets.master_user_settings(host.folder / MASTER_FILE, version)
    if uses_listing(config):
        text += snippets.userdb_listener(host.service_user)
    is_wanted = any(
        listener.door == "lmtp" and listener.forward == DOVECOT_LMTP for listener in config.listen
    )
    if is_wanted and host.dovecot.lmtp_port() != DOVECOT_LMTP.port:
        text += snippets.lmtp_listener(DOVECOT_LMTP, version)
    if config.bayes.flag:
        script, taken = host.folder / SIEVE_FILE, host.dovecot.site_scripts()
        keys = (f"sieve_before{number if number > 1 else ''}" for number in itertools.count(1))
        key = next(key for key in keys if taken.get(key, script) == script)
        text += snippets.sieve_settings(script, version, key, _protocols(host, config) or ["lmtp"])
        if (junk := next(iter(host.dovecot.junk_folders()), None)) and junk.is_automatic:
            text += snippets.subscription(junk.namespace, junk.name)
    return text


def sieve_rule(host: MailHost, config: Config) -> str:
    marked = [folder.name for folder in host.dovecot.junk_folders()]
    return snippets.sieve_rule(host.dovecot.inbox_prefix(), marked) * config.bayes.flag


def warnings(host: MailHost, config: Config) -> list[str]:
    if not (postfix := host.plain_postfix) or any(listener.door == "lmtp" for listener in config.listen):
        return []
    found = [
        f"milterd cannot read the aliases in {table}, so their mail gets the site's score, not its owner's"
        for table in addressing.alias_files(postfix).others
    ]
    if config.bayes.flag and not _protocols(host, config):
        found.append(NO_SIEVE)
    return found


def _protocols(host: MailHost, config: Config) -> list[str]:
    if not host.plain_postfix:
        return []
    has_lmtp_door = any(listener.door == "lmtp" for listener in config.listen)
    return list(
        dict.fromkeys(["lmtp"] * has_lmtp_door + dovecot_protocols(host.plain_postfix, config.site.domains))
    )
