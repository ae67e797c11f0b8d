from contextlib import closing

import pytest

from tests.rigs.helpdesk import RecordingSite, Visitor


@pytest.fixture
def site(dovecot, tmp_path):
    """Three users, of whom the last is an administrator."""
    with closing(RecordingSite(dovecot, tmp_path, users=3)) as site:
        site.configure(toml=f'[dkim]\nverify = false\n[web]\nadministrators = ["{site.users[2].upper()}"]')
        site.filter.config = site.config
        yield site


@pytest.fixture
def trained(site):
    site.filter.train(site.writer.lessons(100))
    return site


@pytest.fixture
def app(site):
    return site.pages()


@pytest.fixture
def alice(site, app):
    visitor = Visitor(app)
    assert visitor.log_in(site.users[0]).request.path == "/mail"
    return visitor


@pytest.fixture
def administrator(site, app):
    visitor = Visitor(app)
    assert visitor.log_in(site.users[2]).request.path == "/admin"
    return visitor
