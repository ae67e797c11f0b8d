import asyncio
from types import SimpleNamespace

from milterd.transport.core import slots as slots_module
from milterd.transport.core.slots import ScoringSlots


def order_served(messages, cancelled=()):
    """`messages` are (client, size), in the order of their arrival."""
    slots, served = ScoringSlots(), []

    async def read(client, size):
        async with slots.slot(client, size):
            served.append((client, size))
            await asyncio.sleep(0)

    async def main():
        tasks = [asyncio.create_task(read(*message)) for message in messages]
        await asyncio.sleep(0)
        for at in cancelled:
            tasks[at].cancel()
        await asyncio.wait(tasks, timeout=10)

    asyncio.run(main())
    return served


def test_a_flood_from_one_client_leaves_a_slot_for_another():
    assert order_served([("flood", 9)] * 50 + [("other", 99)]).index(("other", 99)) == 1


def test_clients_take_turns():
    served = order_served([("a", 9), ("b", 9)] * 25 + [("other", 99)])
    assert (served.index(("other", 99)), len(served)) == (2, 51)


def test_a_clients_smallest_message_goes_next():
    assert order_served([("a", 9)] * 50 + [("a", 1)]).index(("a", 1)) == 1


def test_a_message_that_is_given_up_frees_its_place():
    assert order_served([("a", size) for size in range(4)], cancelled=[0, 1]) == [
        ("a", 0),
        ("a", 2),
        ("a", 3),
    ]


def test_middling_mail_leaves_the_loop_only_while_much_is_slow(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    clock.monotonic = clock.thread_time = lambda: clock.now
    monkeypatch.setattr(slots_module, "time", clock)

    def take(seconds):
        clock.now += seconds

    slots = ScoringSlots()
    slots.on_loop(250_000, take, 0.03)  # as a collection of garbage does
    assert [slots.are_needed(size) for size in (2_000, 250_000, 300_000)] == [False, False, True]
    for _ in range(4):
        slots.on_loop(250_000, take, 0.03)
    assert [slots.are_needed(size) for size in (2_000, 250_000)] == [False, True]
    slots.on_loop(250_000, take, 60)
    take(2.1)
    assert not slots.are_needed(250_000)
