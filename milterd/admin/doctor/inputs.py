"""What the filter draws on: rules, aliases, lists, the embedding model, the DNS and the mailboxes."""

from collections.abc import Iterator
from contextlib import suppress

from milterd.addresses import Mailboxes
from milterd.admin.doctor.finding import Finding
from milterd.admin.rules_check import failed_examples, with_binding_examples, with_drafts
from milterd.checks.dkim.keyring import resolver_fault
from milterd.config import Config
from milterd.config.imap import ImapSettings
from milterd.errors import MilterdError
from milterd.features.extractor import load_embedder
from milterd.features.rules import RuleSet, load_rules
from milterd.features.rules.files import BUNDLED
from milterd.junk.accounts import Accounts
from milterd.junk.check import check_login

# A wrong master password fails for everyone, and Dovecot makes each failure wait longer.
_LOGINS_TRIED = 3


def check_rules(config: Config) -> Iterator[Finding]:
    fix = "correct it, and try it with: milterd rules check"
    try:
        definitions = with_drafts(config.rules, [])
        failures = list(failed_examples(RuleSet(definitions), with_binding_examples(definitions)))
        rules = load_rules(config.rules).rules
    except MilterdError as error:
        yield Finding("fault", "rules", str(error), fix)
        return
    yield from (Finding("fault", "rules", failure, fix) for failure in failures)
    if not failures:
        own = sum(not rule.definition.where.startswith(str(BUNDLED)) for rule in rules)
        yield Finding("ok", "rules", f"{len(rules)} rules, {own} of them your own")


def check_aliases(config: Config) -> Iterator[Finding]:
    if not config.addresses.aliases:
        return
    try:
        Mailboxes(config.addresses)
        yield Finding("ok", "aliases", str(config.addresses.aliases))
    except MilterdError as error:
        yield Finding("fault", "aliases", str(error), "correct that file, or [addresses] aliases")


def check_lists(config: Config) -> Iterator[Finding]:
    with suppress(MilterdError):  # `check_aliases` has said so
        mailboxes = Mailboxes(config.addresses)
        for user in config.lists.users:
            if (mailbox := mailboxes.mailbox(user)) != user.strip().lower():
                text = f"those of {user} never apply, because that mail is scored for {mailbox}"
                yield Finding("fault", "lists", text, f'put them under [lists.users."{mailbox}"]')


def check_embeddings(config: Config) -> Iterator[Finding]:
    try:
        if load_embedder(config.features, download=False):
            yield Finding("ok", "embeddings", "the model loads")
    except MilterdError as error:
        yield Finding("fault", "embeddings", str(error), 'or take "embeddings" out of [features] sources')


def check_dns(config: Config) -> Iterator[Finding]:
    """Only a door needs the DNS."""
    if not (config.dkim.verify and config.listen):
        return
    if fault := resolver_fault(config.dkim):
        yield Finding(
            "fault", "DNS", fault, "set [dkim] resolver to a server that answers, or verify = false"
        )
    else:
        yield Finding("ok", "DNS", "the resolver answers, so DKIM keys can be fetched")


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
    yield from _check_names(config, accounts.logins)


def _check_names(config: Config, logins: list[str]) -> Iterator[Finding]:
    with suppress(MilterdError):  # `check_aliases` has said so
        mailboxes = Mailboxes(config.addresses)
        if bare := next((login for login in logins if "@" not in mailboxes.mailbox(login)), None):
            text = f"the login {bare} is no address, so what it teaches would not reach that user's own score"
            fix = f'give the file of [addresses] aliases a line such as "{bare} {bare}@example.org"'
            yield Finding("advice", "IMAP", text, fix)


def _check_mailbox(accounts: Accounts, login: str) -> Finding:
    try:
        folders = check_login(accounts, login)
    except MilterdError as error:
        return Finding("fault", "IMAP", f"{login}: {error}", _imap_fix(accounts.settings, str(error)))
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


def _imap_fix(settings: ImapSettings, cause: str) -> str:
    if "cannot connect" in cause or "STARTTLS" in cause:
        return "check that the server runs, and [imap] host, port, security and ca_file"
    if "login failed" not in cause:
        return "mend what the server's log names, or leave this user out"
    if settings.master_user:
        return (
            "check that Dovecot knows this user, and has a master passdb with the password in password_file"
        )
    return "check this user's name, and their password or token"
