"""What the checks add to a message when the DNS cache is warm, beside dkimpy's verifier. Times are CPU.

python -m benchmarks.checks
"""

import asyncio
import re
import time

import dkim

from benchmarks.generate import generate, huge_message
from milterd.checks.checker import Checker
from milterd.checks.envelope import Envelope
from milterd.config import Config
from milterd.filter import Filter
from milterd.filter.correspondents import record_sent
from milterd.message.read import read_message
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
    checker, signed = Checker(Config(dkim=dns.settings())), dns.publish(signer).sign(raw)
    mail = Envelope(), read_message(signed), signed
    await checker.check(checker.prepare(*mail))
    rounds = min(_ROUNDS_BYTES // len(raw), 300)
    start = time.process_time()
    results = {(await checker.check(checker.prepare(*mail)))["dkim"].word for _ in range(rounds)}
    middle = time.process_time()
    passes = {dkim.verify(signed, dnsfunc=lambda *_, **__: signer.record) for _ in range(5)}
    ours, theirs = (middle - start) / rounds * 1e3, (time.process_time() - middle) / 5 * 1e3
    assert (results, passes) == ({"pass"}, {True})
    print(
        f"{signer.algorithm:15} {kind:14} {len(raw) / 1000:6.0f} KB {ours:6.2f} ms; dkimpy {theirs:6.2f} ms"
    )


async def report_spf_and_dmarc(dns: DnsStub, raw: bytes) -> None:
    """A large provider's shape: two levels of includes and 60 networks, of which the last matches."""
    dns.add("bounce.example.org", "TXT", "v=spf1 include:_spf.provider.example ~all")
    blocks = [f"_blocks{n}.provider.example" for n in range(3)]
    dns.add("_spf.provider.example", "TXT", f"v=spf1 include:{' include:'.join(blocks)} ~all")
    for n, name in enumerate(blocks):
        dns.add(name, "TXT", f"v=spf1 {' '.join(f'ip4:198.18.{20 * n + m}.0/24' for m in range(20))} ~all")
    dns.add("_dmarc.example.org", "TXT", "v=DMARC1; p=reject")
    raw = re.sub(rb"(?m)^From:.*", b"From: Ann <ann@news.example.org>\r", raw, count=1)
    checker, rounds = Checker(Config(dkim=dns.settings())), 5000
    for client in ("198.18.59.1", "203.0.113.1"):
        mail = Envelope(client, "mx.provider.example", "b@bounce.example.org"), read_message(raw), raw
        results = await checker.check(checker.prepare(*mail))
        start = time.process_time()
        for _ in range(rounds):
            await checker.check(checker.prepare(*mail))
        print(f"SPF and DMARC {(time.process_time() - start) / rounds * 1e3:.3f} ms: {results.words()}")


def report_correspondents(raw: bytes, count: int = 100_000) -> None:
    """A Sent folder with two recipients a message, among 5,000 people at 1,000 domains."""

    def person(n: int) -> str:
        return f"{'abcdefghij'[n % 10] * 3} Archer <p{n % 5000}@company{n % 1000}.example>"

    head = "To: {}\r\nCc: {}\r\nDate: Mon, 1 Jan 2024 10:00:00 +0000\r\nMessage-ID: <{}@site.example>\r\n"
    headers = [head.format(person(n), person(n * 7 + 1), n).encode() for n in range(count)]
    with Filter.scratch(Config()) as spam_filter:
        start = time.process_time()
        for at in range(0, count, 1000):
            record_sent(spam_filter.store, "user", headers[at : at + 1000])
        recorded = time.process_time()
        spam_filter.refresh()
        spam_filter.load("user")
        loaded, reading = time.process_time(), spam_filter.read(raw)
        for _ in range(1000):
            spam_filter.senders.acquaintance(reading, "user")
        print(
            f"{count:,} sent: recorded in {recorded - start:.1f} s, read in {loaded - recorded:.2f} s;"
            f" a stranger is looked up in {time.process_time() - loaded:.3f} ms"
        )


def main() -> None:
    mail = sample_mail()
    report_correspondents(mail["small"])
    with DnsStub() as dns:
        asyncio.run(report_spf_and_dmarc(dns, mail["small"]))
        for algorithm in ("rsa-sha256", "ed25519-sha256"):
            for kind, raw in mail.items():
                asyncio.run(report(dns, Signer("example.org", algorithm=algorithm), kind, raw))


if __name__ == "__main__":
    main()
