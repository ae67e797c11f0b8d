import pytest

from tests.rigs.dns import DnsStub


@pytest.fixture
def dns():
    with DnsStub() as stub:
        yield stub
