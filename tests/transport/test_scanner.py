import dataclasses

import pytest

from milterd.config.scoring import StoreSettings
from milterd.filter import Filter, Label, Origin
from tests.rigs.doors import ALICE, OFFLINE, ask_milter, letter, listener_for, milter_packets, serving


@pytest.fixture
def cold(tmp_path, disputed):
    """A filter that has not loaded Alice's model yet."""
    config = dataclasses.replace(OFFLINE, store=StoreSettings(tmp_path / "counts.db"))
    with Filter.open(config) as filter:
        filter.learn(letter(), Label.HAM)
        filter.learn(disputed, Label.SPAM, ALICE, Origin.CORRECTION)
    with Filter.open(config) as filter:
        assert not filter.is_loaded(ALICE)
        assert filter.score(disputed).probability < 0.9
        yield filter


def headers_for_alice(filter, raw):
    with serving(listener_for("milter"), filter) as door:
        return ask_milter(door.listener.address.port, milter_packets(raw, [ALICE]))


def test_a_users_first_message_waits_for_their_model(cold, disputed):
    assert headers_for_alice(cold, disputed)["X-Spam-Flag"] == "YES"


def test_the_sites_score_stands_in_for_a_model_that_cannot_be_loaded(cold, disputed):
    cold.store.close()
    added = headers_for_alice(cold, disputed)
    assert added["X-Spam-Probability"] == f"{cold.score(disputed).probability:.4f}"
