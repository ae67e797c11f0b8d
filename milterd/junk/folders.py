"""What each folder is for: by the settings, else by SPECIAL-USE (RFC 6154) and by clients' names."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from imapclient import imap_utf7

from milterd.config.imap import ImapSettings


class Role(StrEnum):
    JUNK = "junk"
    TRASH = "trash"
    GOOD = "good"  # the inbox, and wherever else mail is kept
    SENT = "sent"  # a rescue may end there, but it is no sample of incoming mail
    DRAFTS = "written"  # the same, for what was written and not sent
    IGNORED = "ignored"  # what arrives there says nothing about what the user thinks


class Counters(NamedTuple):
    validity: int
    next_uid: int
    messages: int
    modseq: int = 0  # rises with every change (RFC 7162); 0 if the server has none


@dataclass(frozen=True)
class ListedFolder:
    """A folder as the server lists it. `counters` is None if it cannot be opened."""

    name: str  # as on the wire
    delimiter: str
    attributes: frozenset[str]  # in lower case
    counters: Counters | None


def _plain(name: str) -> str:
    """Without case, accents or the punctuation that clients disagree about."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name.casefold())))


def _names(text: str) -> frozenset[str]:
    return frozenset(map(_plain, text.split(",")))


_NAMES = {
    Role.JUNK: _names("""
        Junk, Junk E-mail, Junk Mail, Spam, Spam Mail, Bulk Mail, Spamverdacht, Unerwünscht,
        Courrier indésirable, Indésirables, Pourriel, Pourriels, Correo no deseado, No deseado,
        Correo basura, Posta indesiderata, Indesiderata, Lixo Eletrônico, Lixo Eletrónico,
        Ongewenste e-mail, Ongewenst, Skräppost, Uønsket e-mail, Uønsket post, Søppelpost, Roskaposti,
        Wiadomości-śmieci, Niechciane, Nevyžádaná pošta, Levélszemét, Önemsiz E-posta, Gereksiz,
        Спам, Нежелательная почта, Ανεπιθύμητα, 迷惑メール, 垃圾邮件, 垃圾郵件, 스팸, 정크 메일"""),
    # EXPUNGED is where Dovecot's lazy_expunge keeps what was deleted for good.
    Role.TRASH: _names("""
        Trash, Bin, Deleted, Deleted Items, Deleted Messages, Wastebasket, Recycle Bin, Expunged,
        Papierkorb, Gelöscht, Gelöschte Elemente, Gelöschte Objekte, Corbeille, Éléments supprimés,
        Papelera, Elementos eliminados, Cestino, Posta eliminata, Lixeira, Lixo, Itens Excluídos,
        Itens Eliminados, Prullenbak, Prullenmand, Verwijderde items, Papperskorg, Papperskorgen,
        Borttagna objekt, Papirkurv, Slettet post, Slettede elementer, Roskakori, Poistetut, Kosz,
        Elementy usunięte, Koš, Odstraněná pošta, Kuka, Törölt elemek, Çöp Kutusu, Silinmiş Öğeler,
        Корзина, Удаленные, Кошик, Διαγραμμένα, ゴミ箱, ごみ箱, 削除済みアイテム, 已删除, 已删除邮件,
        废件箱, 垃圾桶, 휴지통, 지운 편지함"""),
    Role.SENT: _names("""
        Sent, Sent Items, Sent Mail, Sent Messages, Gesendet, Gesendete Elemente, Gesendete Objekte, Envoyés,
        Éléments envoyés, Enviados, Elementos enviados, Itens Enviados, Posta inviata, Verzonden,
        Verzonden items, Skickat, Wysłane, Отправленные, 送信済み, 已发送"""),
    Role.DRAFTS: _names("""
        Outbox, Drafts, Templates, Notes, Entwürfe, Brouillons, Borradores, Rascunhos, Bozze, Concepten,
        Utkast, Черновики"""),
    Role.IGNORED: _names("All, All Mail, Virtual"),
}
_ATTRIBUTES = {
    Role.JUNK: {r"\junk"},
    Role.TRASH: {r"\trash"},
    Role.SENT: {r"\sent"},
    Role.DRAFTS: {r"\drafts"},
    Role.IGNORED: {r"\all", r"\flagged", r"\important"},  # views of other folders (RFC 6154 §2, RFC 8457)
}


def display_name(name: str) -> str:
    """RFC 3501 §5.1.3: names travel in modified UTF-7."""
    try:
        return str(imap_utf7.decode(name.encode()))
    except UnicodeError:
        return name


def is_inbox(name: str) -> bool:
    return name.upper() == "INBOX"  # RFC 9051 §5.1: this one name has no case


def find_roles(listing: Sequence[ListedFolder], settings: ImapSettings) -> dict[str, Role]:
    """Each folder's role, by its name. A folder inside a special one shares its role."""
    chosen = {Role.JUNK: settings.junk_folders, Role.TRASH: settings.trash_folders}
    paths = {folder.name: _path(folder.name, folder.delimiter) for folder in listing}
    attributes = {paths[folder.name]: folder.attributes for folder in listing}

    def role_of(folder: ListedFolder) -> Role:
        path = paths[folder.name]
        lineage = [path[:depth] for depth in range(1, len(path) + 1)]
        for role, names in chosen.items():
            if any(_is_named(step, folder.delimiter, names) for step in lineage):
                return role
        # From the top, so that a Junk folder which was dragged into Trash is Trash.
        found = (_own_role(step, attributes.get(step, frozenset())) for step in lineage)
        role = next((role for role in found if role is not Role.GOOD), Role.GOOD)
        # What the settings passed over is still no place for good mail.
        return Role.IGNORED if chosen.get(role) else role

    return {folder.name: role_of(folder) for folder in listing}


def _path(name: str, delimiter: str) -> tuple[str, ...]:
    """The name's steps. Many servers keep every folder under INBOX, which then is no step."""
    steps = display_name(name).split(delimiter) if delimiter else [display_name(name)]
    return tuple(steps[1:] if is_inbox(steps[0]) else steps)


def _is_named(path: tuple[str, ...], delimiter: str, names: Iterable[str]) -> bool:
    def caseless(name: str) -> str:
        name = unicodedata.normalize("NFC", name.strip().casefold())
        return name.removeprefix(f"inbox{delimiter}") if delimiter else name

    return caseless(delimiter.join(path)) in map(caseless, names)


def _own_role(path: tuple[str, ...], attributes: frozenset[str]) -> Role:
    for role, marks in _ATTRIBUTES.items():
        if marks & attributes:
            return role
    name = _plain(path[-1])
    role = next((role for role, names in _NAMES.items() if name in names), Role.GOOD)
    if len(path) > 1 and role is Role.JUNK:
        return Role.IGNORED  # "Lists/Spam" may hold spam, or mail about it
    if len(path) > 1 and role is Role.IGNORED:
        return Role.IGNORED if name == "allmail" else Role.GOOD
    return role
