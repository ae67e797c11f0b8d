"""The learner goes on where 0.1.0 left off."""

from contextlib import closing

import pytest

from tests.rigs.dovecot import Dovecot
from tests.rigs.format1 import ALICE, BOB, CAROL, OldSite
from tests.rigs.learning import HAM_CORRECTION, SPAM_CORRECTION, Site


@pytest.fixture
def upgraded(tmp_path):
    old = OldSite(tmp_path)
    with Dovecot() as dovecot, closing(Site(dovecot, tmp_path, users=3)) as site:
        dovecot.restore_homes(old.homes)
        yield site, old.mail


def test_only_what_0_1_0_stumbled_on_is_learned_after_the_upgrade(upgraded):
    site, _ = upgraded
    assert {report.login: report.learned.total() for report in site.reports()} == {ALICE: 0, BOB: 0, CAROL: 1}


def test_messages_that_0_1_0_followed_are_still_followed(upgraded):
    site, mail = upgraded
    site.move("Junk", "INBOX", ALICE)
    site.move("INBOX", "Junk", BOB)
    site.sync()
    assert site.lesson(mail["junked"], ALICE) == HAM_CORRECTION
    assert site.lesson(mail["rescued"], BOB) == SPAM_CORRECTION
