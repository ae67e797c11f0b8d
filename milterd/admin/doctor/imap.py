"""Whether the learner can log in, and finds each user's Junk folder."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from milterd.addresses import Mailboxes
from milterd.admin.doctor.finding import Finding
from milterd.config import Config
from milterd.config.imap import ImapSettings
from milterd.errors import MilterdError
from milterd.junk.accounts import Accounts
from milterd.junk.connection import ConnectError, LoginError
from milterd.junk.diagnostics import check_login, stuck_mailboxes
from milterd.store import Store
from milterd.store.connect import connect_existing

# A wrong master password fails for everyone, and Dovecot makes each failure wait longer.
_LOGINS_TRIED = 3


def check_imap(config: Config) -> Iterator[Finding]:
    if not config.imap:
        return
    try:
        accounts = Accounts(config.imap)
    except MilterdError as error:
        fix = "correct that file or command; where Dovecot cannot list its users, name them in [imap] users"
        yield Finding("fault", "IMAP", str(error), fix)
        return
    findings = [_check_mailbox(accounts, login) for login in accounts.logins[:_LOGINS_TRIED]]
    if config.imap.users_command and any(finding.level == "ok" for finding in findings):
        # A command may also list accounts that have no mail.
        findings = [one._replace(level="advice") if one.level == "fault" else one for one in findings]
    yield from findings
    named = {login for login, found in zip(accounts.logins, findings, strict=False) if found.level != "ok"}
    yield from _check_learning(config, [login for login in accounts.logins if login not in named])
    yield from _check_names(config, accounts.logins)
    yield from _check_delimiters(config, accounts.logins)


def _check_learning(config: Config, logins: list[str]) -> Iterator[Finding]:
    """A login can work while learning fails. If the store does not open, `check_store` has said so."""
    with suppress(MilterdError), Store.reading(connect_existing(config.store, to_read=True)) as store:
        for login, cause in stuck_mailboxes(config, store, logins):
            fix = "mend the cause, and run: milterd sync"
            yield Finding("fault", "IMAP", f"{login}: nothing is being learned: {cause}", fix)


def _check_names(config: Config, logins: list[str]) -> Iterator[Finding]:
    with suppress(MilterdError):  # `check_aliases` has said so
        mailboxes = Mailboxes(config.addresses)
        if bare := next((login for login in logins if "@" not in mailboxes.mailbox(login)), None):
            text = f"the login {bare} is no address, so what it teaches would not reach that user's own score"
            fix = "in [addresses], set system_accounts = true, and local_domains to Postfix's mydestination"
            yield Finding("advice", "IMAP", text, fix)


def _check_delimiters(config: Config, logins: list[str]) -> Iterator[Finding]:
    mailbox = Mailboxes(replace(config.addresses, aliases=())).mailbox
    for login in logins:
        if found := [one for one in config.addresses.delimiters if one in login.partition("@")[0][1:]]:
            text = f"{login} is taken for {mailbox(login)}, who would see that mail in the history"
            yield Finding("fault", "IMAP", text, f'take "{found[0]}" out of [addresses] delimiters')
            return


def _check_mailbox(accounts: Accounts, login: str) -> Finding:
    try:
        folders = check_login(accounts, login)
    except MilterdError as error:
        return Finding("fault", "IMAP", f"{login}: {error}", imap_fix(accounts.settings, error))
    if folders.junk:
        trash = ", ".join(folders.trash) or "not there"
        return Finding("ok", "IMAP", f"{login}: Junk is {', '.join(folders.junk)}; Trash is {trash}")
    # A name that the administrator gave is likely wrong; otherwise Sieve has yet to make the folder.
    return Finding(
        "fault" if accounts.settings.junk_folders else "advice",
        "IMAP",
        f"{login} has no Junk folder",
        "create one, or give its name in [imap] junk_folders",
    )


def imap_fix(settings: ImapSettings, error: MilterdError) -> str:
    if isinstance(error, ConnectError):
        return "check that the server runs, and [imap] host, port, security and ca_file"
    if not isinstance(error, LoginError):
        return "mend what the server's log names, or leave this user out"
    if settings.master_user:
        return (
            "check that Dovecot knows this user, and has a master passdb with the password in password_file"
        )
    return "check this user's name, and their password or token"
