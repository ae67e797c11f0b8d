"""Try a login as the learner would, for `doctor`. Nothing is learned or remembered."""

from dataclasses import dataclass

from milterd.junk.accounts import Accounts
from milterd.junk.folders import Role, display_name
from milterd.junk.imap import open_session


@dataclass(frozen=True)
class SpecialFolders:
    junk: list[str]
    trash: list[str]


def check_login(accounts: Accounts, login: str) -> SpecialFolders:
    """Raises a MilterdError that names the cause. `Accounts(config.imap).logins` has the names to try."""
    with open_session(accounts, login) as session:
        _, roles = session.folders(accounts.settings)

    def named(wanted: Role) -> list[str]:
        return sorted(display_name(name) for name, role in roles.items() if role is wanted)

    return SpecialFolders(named(Role.JUNK), named(Role.TRASH))
