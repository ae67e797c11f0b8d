"""One message's look-ups, under one deadline.

While the cache answers, the jobs run one after another, with no task and no timer. At the first question
that must wait, all the others start too, so that a slow domain in one check takes no time from the rest.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar, cast

from milterd.checks.check import Job
from milterd.checks.resolver import Answer, DnsError, Kind, Question, Records, Resolver
from milterd.checks.results import NOT_CHECKED, Result, Results

T = TypeVar("T")


class Inquiry:
    def __init__(self, resolver: Resolver, steps: dict[str, Result | Job]) -> None:
        self._resolver = resolver
        self._steps = steps
        self._jobs = deque((name, step) for name, step in steps.items() if not isinstance(step, Result))
        self._tasks: list[asyncio.Task[None]] = []
        self._finished: dict[str, asyncio.Event] = {}
        self._asked: dict[Question, asyncio.Task[Answer | DnsError]] = {}
        self._deadline = 0.0

    async def run(self) -> Results:
        while self._jobs:
            await self._run(*self._jobs.popleft())
        for task in self._tasks:
            await task
        return Results({n: step for n, step in self._steps.items() if isinstance(step, Result) and step.word})

    async def ask(self, name: str, kind: Kind, read: Callable[[Records], T]) -> T:
        """What `read` makes of the records. It is part of the cache's key, so give no lambda."""
        question = name, kind, read
        return cast(T, (self._resolver.cached(question) or await self._wait_for(question)).value)

    def will_ask(self, names: Iterable[str], kind: Kind, read: Callable[[Records], object]) -> None:
        """Send these questions together, ahead of `ask`."""
        for name in names:
            if not self._resolver.cached(question := (name, kind, read)):
                self._send(question)

    async def result_of(self, name: str) -> Result:
        """The result of a check that stands earlier in the list."""
        step = self._steps.get(name, NOT_CHECKED)
        if isinstance(step, Result):
            return step
        await self._finished.setdefault(name, asyncio.Event()).wait()
        return await self.result_of(name)

    async def _run(self, name: str, job: Job) -> None:
        try:
            self._steps[name] = await job(self)
        except DnsError:
            self._steps[name] = Result("temperror")
        except Exception:
            self._steps[name] = failed(name)
        if name in self._finished:
            self._finished[name].set()

    def _send(self, question: Question) -> "asyncio.Task[Answer | DnsError]":
        now = asyncio.get_running_loop().time()
        self._deadline = self._deadline or now + self._resolver.settings.timeout
        if question not in self._asked:
            if now >= self._deadline:
                raise DnsError
            self._asked[question] = self._resolver.start(question)
        return self._asked[question]

    async def _wait_for(self, question: Question) -> Answer:
        task = self._send(question)
        while self._jobs:
            self._tasks.append(asyncio.create_task(self._run(*self._jobs.popleft())))
        if not task.done():
            await asyncio.wait([task], timeout=self._deadline - asyncio.get_running_loop().time())
        if not task.done() or isinstance(answer := task.result(), DnsError):
            raise DnsError
        return answer


def failed(name: str) -> Result:
    """Call it while handling a fault of ours, which says nothing about the message."""
    logging.getLogger(__name__).exception("the %s check failed", name)
    return NOT_CHECKED
