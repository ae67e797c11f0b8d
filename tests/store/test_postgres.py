"""What a lost connection may and may not cost."""

from dataclasses import replace

import pytest

from milterd.config.scoring import StoreSettings
from milterd.errors import StoreError
from milterd.filter import Filter
from milterd.store import Store
from tests.rigs.mail import stream
from tests.rigs.ports import wait_for


@pytest.fixture
def config(sqlite_config, postgres_server):
    return replace(sqlite_config, store=StoreSettings(url=postgres_server.new_database()))


def lose_connection(store):
    with pytest.raises(StoreError):
        store.database.query("SELECT pg_terminate_backend(pg_backend_pid())")


def test_a_reader_follows_a_server_that_came_back_with_another_history(config):
    with Filter.open(config) as reader:
        reader.train(stream(30))
        reader.store.database.query("DELETE FROM ledger WHERE seq > 20")
        lose_connection(reader.store)
        with Filter.open(config) as writer:
            writer.train(stream(12, seed=1))
            reader.refresh()
            assert reader.score(stream(1)[0][1]) == writer.score(stream(1)[0][1])


def test_the_rest_of_a_broken_transaction_does_not_commit_by_itself(config):
    def go_on_regardless():
        with store.database.transaction():
            lose_connection(store)
            store.imap_state.put("a@example.org", "mark", b"1")

    with Store.open(config.store) as store:
        with pytest.raises(StoreError):
            go_on_regardless()
        assert store.imap_state.users() == []


def test_the_lead_goes_with_the_connection(config):
    with Store.open(config.store) as first, Store.open(config.store) as second:
        assert first.lead()
        lose_connection(first)
        assert wait_for(second.lead)
        assert not first.lead()
