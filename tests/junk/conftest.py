from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.rigs.dovecot import Dovecot
from tests.rigs.learning import Site


@pytest.fixture
def make_site(dovecot: Dovecot, tmp_path: Path) -> Iterator[Callable[..., Site]]:
    sites = []

    def make(server: Dovecot = dovecot, **options: object) -> Site:
        sites.append(Site(server, tmp_path, **options))
        return sites[-1]

    yield make
    for site in sites:
        site.close()


@pytest.fixture
def site(make_site: Callable[..., Site]) -> Site:
    """With one user, whose empty mailbox the learner has seen."""
    site = make_site()
    site.sync()
    return site
