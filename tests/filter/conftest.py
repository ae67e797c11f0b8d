import pytest

from milterd.filter import Filter
from tests.rigs.mail import stream


@pytest.fixture
def trained(sqlite_config):
    with Filter.open(sqlite_config) as spam_filter:
        spam_filter.train(stream(240))
        yield spam_filter
