"""What the checks on senders need: the DNS, the block lists, the relays, and lists that can apply."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from milterd.addresses import Mailboxes
from milterd.admin.doctor.finding import Finding
from milterd.checks.blocklists import BlocklistCheck
from milterd.checks.checker import configured_checks
from milterd.checks.resolver import DnsError, Resolver
from milterd.config import Config
from milterd.config.checks import Blocklist
from milterd.errors import MilterdError
from milterd.features.rules import load_rules
from milterd.store import Store
from milterd.store.carriers import CarrierTable

# RFC 5782 §5: the entry that every list has, and the one that none has.
_TEST_ENTRIES = {"client": ("2.0.0.127", "1.0.0.127"), "domain": ("test", "invalid")}
_NAME_IT = "if it is your own backup MX or gateway, add its address to [site] relays"
_OR_OWN = "; if it writes mail itself, to [site] networks"
_CARRIERS = {
    "private": ("comes from a private address, so its real client is not judged", _NAME_IT + _OR_OWN),
    "relay": ("looks like a relay's, so failures of SPF and DKIM in it no longer decide", _NAME_IT),
    "rescued": ("broke SPF and DKIM and was rescued, so for that user it no longer decides", _NAME_IT),
    "list": ("is a mailing list's that breaks SPF and DKIM, so those failures do not decide", ""),
    "forwarder": ("is a forwarder's that breaks SPF and DKIM, so those failures do not decide", ""),
}
_MOST_NAMED = 5


def check_senders(config: Config) -> Iterator[Finding]:
    yield from _check_lists(config)
    if config.listen:  # only a door runs the checks
        yield from _check_dns(config)
        yield from (_check_blocklist(config, blocklist) for blocklist in config.blocklist)
        yield from _check_rules(config)
        yield from _check_carriers(config)


def _check_lists(config: Config) -> Iterator[Finding]:
    with suppress(MilterdError):  # the check of the aliases has said so
        mailboxes = Mailboxes(config.addresses)
        for user in config.lists.users:
            if (mailbox := mailboxes.mailbox(user)) != user.strip().lower():
                text = f"those of {user} never apply, because that mail is scored for {mailbox}"
                yield Finding("fault", "lists", text, f'put them under [lists.users."{mailbox}"]')


def _check_dns(config: Config) -> Iterator[Finding]:
    if config.dkim.verify or config.verifies_spf:
        try:
            asyncio.run(Resolver(config.dkim).ask("", "TXT"))
            yield Finding("ok", "DNS", "the resolver answers, so senders can be checked")
        except DnsError as error:
            fix = "set [dkim] resolver to a server that answers, or verify = false"
            yield Finding("fault", "DNS", str(error), fix)
        return
    fix = "remove verify = false from [dkim], or put such senders in allow_unverified"
    if any(lists.allow for lists in (config.lists, *config.lists.users.values())):
        yield Finding("advice", "lists", "no allow entry counts, because no sender is verified", fix)
    if config.site.domains:
        text = "no sender is verified, so all outside mail from [site] domains is flagged"
        yield Finding("advice", "own domains", text, fix)


def _check_blocklist(config: Config, settings: Blocklist) -> Finding:
    check, resolver, subject = BlocklistCheck(settings), Resolver(config.dkim), f"block list {settings.name}"
    try:
        listed, clear = (
            asyncio.run(resolver.ask(check.question(entry), "A", tuple[str, ...]))
            for entry in _TEST_ENTRIES[settings.kind]
        )
    except DnsError as error:
        return Finding("fault", subject, str(error), "check its zone, and [dkim] resolver")
    if check.word_for(clear) == "listed":
        return Finding("fault", subject, "it lists everything, as lists do that have closed", "remove it")
    if check.word_for(listed) == "listed":
        return Finding("ok", subject, "its test entry is listed")
    if listed:
        text = f"its test entry gives {', '.join(listed)}, which is not among its codes"
        fix = "check the list's own page: it may refuse public resolvers, or need a key or other codes"
        return Finding("fault", subject, text, fix)
    return Finding("fault", subject, "its test entry is not listed", "check its zone and its kind")


def _check_rules(config: Config) -> Iterator[Finding]:
    """`check.NAME` in a rule can only be judged beside the configuration."""
    running = {check.name: check.words for check in configured_checks(config)}
    with suppress(MilterdError):  # the check of the rules has said so
        for rule in load_rules(config.rules).rules:
            for name, asked in rule.definition.check.items():
                where, words = rule.definition.where, running.get(name.lower())
                if not words:
                    text = f"{where}: it never fires, because no check called {name} is on"
                    yield Finding("fault", "rules", text, f"these are on: {', '.join(running) or 'none'}")
                elif wrong := sorted({word.lower() for word in asked}.difference(words)):
                    text = f'{where}: {name} never gives "{wrong[0]}"'
                    yield Finding("fault", "rules", text, f"write one of {', '.join(words)}")


def _check_carriers(config: Config) -> Iterator[Finding]:
    with suppress(MilterdError), Store.open(config.store, create=False) as store:  # as its own check says
        for kind, (text, fix) in _CARRIERS.items():
            names = [n for n in CarrierTable(store.database).of_kind(kind) if not _is_named(config, n)]
            if names:
                more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
                who = ", ".join(names[:_MOST_NAMED]) + more
                yield Finding("advice" if fix else "ok", "relays", f"mail from {who} {text}", fix)


def _is_named(config: Config, carrier: str) -> bool:
    with suppress(ValueError):  # it is a domain
        return any(carrier.partition("/")[0] in relay for relay in config.site.relays)
    return False
