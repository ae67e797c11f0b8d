import os
import threading

import pytest

from benchmarks.generate import generate
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.filter import Filter, read_ahead


@pytest.fixture(autouse=True)
def forking_early(monkeypatch):
    monkeypatch.setattr(read_ahead, "_BYTES_READ_HERE", 10_000)
    monkeypatch.setattr(read_ahead, "_CHUNK_MESSAGES", 4)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(threading, "active_count", lambda: 1)


def test_other_processes_give_the_same_readings_in_the_same_order():
    def essence(reading):
        return reading.identity, reading.features.keys.tolist(), reading.features.marks, reading.rules

    mail = list(enumerate(raw for _, raw in generate("small", 50)))
    with Filter.scratch(Config()) as filter:
        found = list(read_ahead.read_ahead(filter.read, mail))
        assert [(n, essence(one)) for n, one in found] == [(n, essence(filter.read(raw))) for n, raw in mail]
    assert not found[-1][1].message.text, "it was read elsewhere"


def test_the_death_of_a_reading_process_is_an_error():
    parent = os.getpid()
    with pytest.raises(MilterdError, match="died"):
        list(
            read_ahead.read_ahead(lambda raw: os.getpid() == parent or os._exit(1), [(0, bytes(20_000))] * 2)
        )
