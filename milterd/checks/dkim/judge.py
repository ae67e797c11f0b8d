"""Give a message the result of its best signature, with as little work and waiting as that takes."""

import asyncio

from milterd.checks.dkim.keyring import Keyring
from milterd.checks.dkim.keys import Key
from milterd.checks.dkim.result import DkimResult
from milterd.checks.dkim.signed import SignedMail
from milterd.config.dkim import DkimSettings

# Among signatures that do not pass, one that still might comes first.
_PRECEDENCE = ("temperror", "fail", "policy", "permerror", "neutral", "none")
_LONGEST_ON_THE_LOOP = 256 * 1024


class Judge:
    def __init__(self, settings: DkimSettings) -> None:
        self._keyring = Keyring(settings)

    async def best_result(self, raw: bytes) -> DkimResult:
        mail = SignedMail(raw)
        results = ["none", *mail.refusals]
        cached = {s.key_name: self._keyring.cached(s.key_name) for s in mail.signatures}
        lookups: dict[bytes, asyncio.Task[Key | str]] = {}
        for signature in mail.signatures:
            key = cached[signature.key_name]
            if key is None:
                # All start together, so that they share one deadline.
                lookups = lookups or {n: self._keyring.look_up(n) for n, k in cached.items() if k is None}
                key = await asyncio.shield(lookups[signature.key_name])  # other messages may await it too
            if isinstance(key, str):
                result = key
            elif len(raw) > _LONGEST_ON_THE_LOOP:
                result = await asyncio.to_thread(mail.check, signature, key)
            else:
                result = mail.check(signature, key)
            if result == "pass":  # aligned signatures come first, so no later one is better
                return DkimResult("pass", signature.domain, signature.aligned)
            results.append(result)
        return DkimResult(min(results, key=_PRECEDENCE.index))
