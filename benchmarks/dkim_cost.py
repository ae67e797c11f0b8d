"""What DKIM adds to a message when its key is cached, beside dkimpy's own verifier. Times are CPU.

python -m benchmarks.dkim_cost
"""

import asyncio
import re
import time

import dkim

from benchmarks.generate import generate, huge_message
from milterd.checks.dkim.verifier import Verifier
from tests.rigs.dns import DnsStub, Signer

_ROUNDS_BYTES = 20_000_000


def sample_mail() -> dict[str, bytes]:
    modern = min((raw for _, raw in generate("modern", 40)), key=lambda raw: abs(len(raw) - 50_000))
    head = modern[: modern.index(b"\n\n") + 2]
    indented = b'        <td align="left"  style="padding: 0 8px">\tSome text </td> \n'
    mail = {
        "small": next(generate("small", 1))[1],
        "modern": modern,
        "attachment": huge_message(1_000_000),
        "indented HTML": head + indented * (1_000_000 // len(indented)),
    }
    # The generated signatures are random bytes.
    unsigned = {kind: re.sub(rb"(?im)^DKIM-Signature:", b"X-Was-Signed:", raw) for kind, raw in mail.items()}
    return {kind: re.sub(rb"\r?\n", b"\r\n", raw) for kind, raw in unsigned.items()}


async def report(dns: DnsStub, signer: Signer, kind: str, raw: bytes) -> None:
    verifier, signed = Verifier(dns.settings()), dns.publish(signer).sign(raw)
    await verifier.verify(signed)
    rounds = min(_ROUNDS_BYTES // len(raw), 300)
    start = time.process_time()
    results = {(await verifier.verify(signed)).result for _ in range(rounds)}
    middle = time.process_time()
    passes = {dkim.verify(signed, dnsfunc=lambda *_, **__: signer.record) for _ in range(5)}
    ours, theirs = (middle - start) / rounds * 1e3, (time.process_time() - middle) / 5 * 1e3
    assert (results, passes) == ({"pass"}, {True})
    print(
        f"{signer.algorithm:15} {kind:14} {len(raw) / 1000:6.0f} KB {ours:6.2f} ms; dkimpy {theirs:6.2f} ms"
    )


def main() -> None:
    mail = sample_mail()
    with DnsStub() as dns:
        for algorithm in ("rsa-sha256", "ed25519-sha256"):
            for kind, raw in mail.items():
                asyncio.run(report(dns, Signer("example.org", algorithm=algorithm), kind, raw))


if __name__ == "__main__":
    main()
