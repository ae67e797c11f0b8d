"""Map a recipient's address to the mailbox whose personal model scores their mail."""

from milterd.config.serving import AddressSettings


class Mailboxes:
    def __init__(self, settings: AddressSettings) -> None:
        self._delimiters = settings.delimiters

    def mailbox(self, address: str) -> str | None:
        local, at, domain = address.strip().lower().partition("@")
        for delimiter in self._delimiters:
            local = local.partition(delimiter)[0]
        return local + at + domain
