"""Change a mailbox's lists, strictness and filing, after checking what a person typed. "" is the site."""

from contextlib import suppress
from typing import NamedTuple

from milterd.config import Config
from milterd.config.rules import sender_entry
from milterd.errors import MilterdError
from milterd.store import Store
from milterd.store.history import Copy
from milterd.store.preferences import LIST_NAMES, ListName

MOST_ENTRIES_OF_A_USER = 2_000  # every worker holds them all
_LONGEST_ENTRY = 320  # RFC 5321 §4.5.3.1


class ListEntry(NamedTuple):
    text: str
    list_name: ListName
    is_configured: bool = False  # it stands in milterd.toml, and only there can it be removed

    @property
    def allows(self) -> bool:
        return self.list_name != "deny"


class Strictness(NamedTuple):
    name: str
    threshold: float | None  # None: the site's


def strictness_levels(config: Config, current: float | None) -> list[Strictness]:
    """The site's threshold between a laxer and a stricter one, and `current` if it is none of them."""
    site = config.bayes.threshold
    levels = [
        Strictness("careful", round(1 - (1 - site) / 10, 6)),
        Strictness("normal", None),
        Strictness("strict", round(0.5 + (site - 0.5) / 2, 6)),
    ]
    if current not in (level.threshold for level in levels):
        levels.append(Strictness("custom", current))
    return levels


def entries_of(config: Config, store: Store, mailbox: str) -> list[ListEntry]:
    stored = store.preferences.of(mailbox)
    entries = [ListEntry(text, name) for name in LIST_NAMES for text in getattr(stored, name)]
    own = [lists for user, lists in config.lists.users.items() if user.strip().lower() == mailbox]
    for lists in own if mailbox else [config.lists]:
        for name in LIST_NAMES:
            entries += [ListEntry(sender_entry(text), name, True) for text in getattr(lists, name, ())]
    return sorted(entries)


def add_entry(config: Config, store: Store, mailbox: str, typed: str, list_name: ListName) -> ListEntry:
    """It leaves whichever other list it was on."""
    entry, entries = ListEntry(_checked(typed), list_name), entries_of(config, store, mailbox)
    if any(old.is_configured and old.text == entry.text and old.allows != entry.allows for old in entries):
        raise MilterdError(f"{entry.text} is on the opposite list in milterd.toml; remove it there first")
    if mailbox and sum(old.text != entry.text for old in entries) >= MOST_ENTRIES_OF_A_USER:
        raise MilterdError(
            f"a user's lists hold at most {MOST_ENTRIES_OF_A_USER:,} entries; remove one first"
        )
    store.preferences.put_entry(mailbox, entry.text, list_name)
    return entry


def add_sender(config: Config, store: Store, mailbox: str, copy: Copy, list_name: ListName) -> ListEntry:
    """The sender wrote this address, and must not get a whole domain listed by writing one."""
    local, _, domain = copy.details.sender.rpartition("@")
    if not local or "*" in local + domain:
        raise MilterdError("this message has no plain sender's address to put on a list")
    return add_entry(config, store, mailbox, copy.details.sender, list_name)


def remove_entry(config: Config, store: Store, mailbox: str, typed: str, *, allows: bool) -> str:
    """From the allow list, or else from the deny list. Returns the entry as it was spelled there."""
    text = _checked(typed)
    found = [old for old in entries_of(config, store, mailbox) if (old.text, old.allows) == (text, allows)]
    if not found:
        list_name = "allow" if allows else "deny"
        raise MilterdError(f"{text} is not on the {list_name} list of {mailbox or 'the site'}")
    if all(old.is_configured for old in found):
        raise MilterdError(f"{text} stands in milterd.toml; remove it there")
    store.preferences.remove_entry(mailbox, text)
    return text


def list_to_allow(copy: Copy) -> ListName:
    """The list on which an entry for this sender takes effect.

    A sender whom nothing vouches for needs `allow_unverified`. But if a check speaks against the message, the
    domain's real mail can prove itself, and forgeries must stay out.
    """
    details = copy.details
    return "allow" if details.is_verified or details.is_disputed else "allow_unverified"


def parse_threshold(typed: str) -> float | None:
    """None for "default", which follows the site's."""
    if typed.strip().lower() == "default":
        return None
    with suppress(ValueError):
        if 0.5 <= (threshold := float(typed)) <= 1:
            return threshold
    raise MilterdError(f'the threshold must be a number from 0.5 to 1, or "default"; not "{typed}"')


def _checked(typed: str) -> str:
    if len(typed) > _LONGEST_ENTRY or not typed.strip().isprintable():
        raise MilterdError("an entry is one address such as ann@example.org, or a domain such as example.org")
    try:
        return sender_entry(typed)
    except ValueError as error:
        raise MilterdError(str(error)) from None
