import pytest

from milterd.classifier import Label
from milterd.filter import Filter, Origin
from tests.rigs.doors import ALICE, BOB, OFFLINE, letter
from tests.rigs.sink import Sink

_SPAM = b"Claim your lottery prize of cheap pills now, lucky winner %d\r\n"
_HAM = b"The agenda and minutes for Tuesday's budget meeting, part %d\r\n"


@pytest.fixture(scope="session")
def spam():
    return letter(_SPAM % 1000, subject="Lottery winner")


@pytest.fixture(scope="session")
def disputed():
    """Spam to Alice, and ham to Bob."""
    return letter(
        b"Our quarterly orchid catalogue: repotting, bark mixes and rare hybrids\r\n", subject="Orchids"
    )


@pytest.fixture(scope="session")
def trained(disputed):
    with Filter.scratch(OFFLINE) as filter:
        for n in range(60):
            filter.learn(letter(_SPAM % n, subject="Lottery winner"), Label.SPAM)
            filter.learn(letter(_HAM % n, subject="Budget meeting"), Label.HAM)
        filter.learn(disputed, Label.SPAM, ALICE, Origin.CORRECTION)
        filter.learn(disputed, Label.HAM, BOB, Origin.CORRECTION)
        yield filter


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink
