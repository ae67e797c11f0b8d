"""The whole configuration, and where its file is found."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path

from milterd.config.addresses import AddressSettings
from milterd.config.checks import MOST_BLOCKLISTS, Blocklist, DmarcSettings, SpfSettings
from milterd.config.dkim import DkimSettings
from milterd.config.history import HistorySettings, SweepSettings
from milterd.config.imap import ImapSettings
from milterd.config.rules import ListSettings, RuleSettings
from milterd.config.schema import build, read_toml, setting
from milterd.config.scoring import BayesSettings, FeatureSettings, StoreSettings
from milterd.config.serving import Listener, LogSettings, MetricsSettings
from milterd.config.site import SiteSettings
from milterd.config.web import WebSettings
from milterd.errors import ConfigError

SYSTEM_CONFIG = Path("/etc/milterd/milterd.toml")
SYSTEM_STATE = Path("/var/lib/milterd")


@dataclass(frozen=True)
class Config:
    workers: int = setting(1, "How many processes serve mail.", at_least=1, at_most=256)
    listen: tuple[Listener, ...] = setting(
        (), "A door: an address where milterd takes mail. Write this table once for each door."
    )
    site: SiteSettings = setting(SiteSettings(), "The site's own domains and relays.")
    addresses: AddressSettings = setting(AddressSettings(), "How a recipient maps to a mailbox.")
    store: StoreSettings = setting(StoreSettings(), "Where lessons are kept.")
    features: FeatureSettings = setting(FeatureSettings(), "What is read from a message.")
    rules: RuleSettings = setting(RuleSettings(), "Which rules apply.")
    lists: ListSettings = setting(ListSettings(), "Senders whose mail is never flagged, or always flagged.")
    bayes: BayesSettings = setting(BayesSettings(), "How features become a verdict.")
    dkim: DkimSettings = setting(DkimSettings(), "How signatures are verified, and how the DNS is asked.")
    spf: SpfSettings = setting(
        SpfSettings(), "The SPF check: may this client send mail for the sender's domain?"
    )
    dmarc: DmarcSettings = setting(DmarcSettings(), "What happens to mail that fails DMARC.")
    blocklist: tuple[Blocklist, ...] = setting((), "DNS block lists to ask. Left out: none.")
    imap: ImapSettings | None = setting(None, "Learning from Junk. Left out: off.")
    history: HistorySettings = setting(HistorySettings(), "What is recorded of each delivered message.")
    sweep: SweepSettings = setting(SweepSettings(), "Moving unread spam to Junk after delivery.")
    web: WebSettings = setting(WebSettings(), "The web pages.")
    log: LogSettings = setting(
        LogSettings(), "The log. It goes to standard error, which systemd puts in the journal."
    )
    metrics: MetricsSettings = setting(MetricsSettings(), "Prometheus metrics.")
    file: Path | None = None

    def __post_init__(self) -> None:
        if len({one.check_name for one in self.blocklist}) < len(self.blocklist):
            raise ValueError("two block lists have the same name")
        if len(self.blocklist) > MOST_BLOCKLISTS:
            raise ValueError(f"there can be at most {MOST_BLOCKLISTS} block lists")
        if self.web.address and not self.imap:
            raise ValueError("[web] needs [imap], which checks passwords and moves mail")
        if self.sweep.automatic and not (self.imap and self.history.enabled):
            raise ValueError("an automatic sweep needs [imap] and the history")

    @property
    def verifies_spf(self) -> bool:
        return self.dkim.verify if self.spf.verify is None else self.spf.verify


def load_config(path: Path | None = None) -> Config:
    """Read `path`, else `./milterd.toml`, else the system's file; with none of them, the defaults."""
    path = path or _found_file()
    folder = path.absolute().parent if path else Path.cwd()
    config = build(Config, read_toml(path) if path else {}, str(path), folder)
    store = config.store
    if not store.path and not store.url:
        # The service cannot write in /etc.
        is_system = path and folder.resolve() == SYSTEM_CONFIG.parent.resolve()
        store = dataclasses.replace(store, path=(SYSTEM_STATE if is_system else folder) / "counts.db")
    return dataclasses.replace(config, store=store, file=path.absolute() if path else None)


def _found_file() -> Path | None:
    here = Path("milterd.toml")
    if not os.path.lexists(here):
        return SYSTEM_CONFIG if os.path.lexists(SYSTEM_CONFIG) else None
    # A configuration names a command to run and files to write, and root may stand in anyone's folder.
    if here.lstat().st_uid not in (0, os.geteuid()):
        raise ConfigError(f"{here.absolute()}: it belongs to another user; choose a file with --config")
    return here
