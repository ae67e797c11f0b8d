"""CPU and memory for scoring awkward mail, at full size and at a tenth of it.

python -m benchmarks.awkward
"""

import random
import time
import tracemalloc
from collections.abc import Callable

from benchmarks.generate import generate
from milterd.config import Config
from milterd.filter import Filter, Label

HTML = "Content-Type: text/html\n\n"
MULTIPART = "Content-Type: multipart/mixed; boundary=b{0}x\n\n--b{0}x\n"
SIGNATURE = "DKIM-Signature: v=1; a=rsa-sha256; d=example.net; s=s; h=from; bh=AA==; b=AA==\n"


def distinct(template: str, count: int) -> str:
    chance = random.Random(0)
    return "".join(template.format(f"{chance.getrandbits(32):x}") for _ in range(count))


# What follows the From header, given a count; and the count at full size.
CASES: dict[str, tuple[Callable[[int], str], int]] = {
    "nested multiparts": (lambda n: "".join(map(MULTIPART.format, range(n))), 30_000),
    "nested messages": (lambda n: "Content-Type: message/rfc822\n\n" * n, 5_000),
    "parts": (lambda n: MULTIPART.format(0) + "\nx\n--b0x\n" * n, 200_000),
    "lines nested 50 deep": (
        lambda n: "".join(map(MULTIPART.format, range(50))) + "\n" + "--\n" * n,
        8_000_000,
    ),
    "dashes under 49 boundaries": (
        lambda n: "".join(map(MULTIPART.format, range(49))) + "\n" + "-" * n,
        50_000_000,
    ),
    "letters in an attachment": (
        lambda n: "Content-Type: a/b\n\n" + ("a" * 76 + "\n") * (n // 77),
        50_000_000,
    ),
    "HTML parts": (
        lambda n: MULTIPART.format(0) + distinct(HTML + "<p id={0}>é<a href=//{0}>x\n--b0x\n", n),
        9_999,
    ),
    "parts without a blank line": (lambda n: MULTIPART.format(0) + "a: b\n--b0x\n" * n, 200_000),
    "styles": (lambda n: HTML + distinct('<p style="color:#{0};font:1.{0}em a">x', n), 100_000),
    "style sheet rules": (
        lambda n: (
            HTML
            + "<style>"
            + distinct("* .a{0} b{{color:#{0}}}", n)
            + "</style>"
            + distinct("<b class=a{}>", n // 100)
        ),
        200_000,
    ),
    "stray end tags": (lambda n: HTML + "<b>" * (n // 2) + "</i>" * (n // 2), 190_000),
    "numeric references": (lambda n: HTML + "".join(f"&#{code};" for code in range(n)), 900_000),
    "bare links": (lambda n: "\n" + distinct("{0}.com/a http://{0}.é www.{0} ", n), 100_000),
    "pieces of base64": (lambda n: "Content-Transfer-Encoding: base64\n\n" + "YQ=" * n, 2_000_000),
    "unclosed tags": (lambda n: HTML + "<div><b>x" * (n // 2), 50_000),
    "hidden elements": (lambda n: HTML + "a" + '<p style="display:none;font-size:0">x' * n, 100_000),
    "hidden attributes": (lambda n: HTML + "<a hidden hidden " * n, 150_000),
    "empty tags": (lambda n: HTML + "<b>" * n, 1_000_000),
    "open angle brackets": (lambda n: HTML + '<a b="' * n + "<" * n, 1_000_000),
    "character references": (lambda n: HTML + "&abcdefghijklmnopqrstuvwxyzabcdef &a" * n, 200_000),
    "links": (lambda n: HTML + distinct('<a href="http://{0}.example/">{0}.example</a>', n), 100_000),
    "headers": (lambda n: distinct("X-{}: x\n", n), 20_000),
    "short headers": (lambda n: "a:\n" * n, 8_000_000),
    "broken encoded words": (lambda n: "Subject: " + "=?utf-8?b?=?x =?a?b?c?=" * n, 5_000),
    "subject tags": (lambda n: "Subject: " + "*" * n + "\nReceived: " + " by x (y" * n, 20_000),
    "parameters": (lambda n: "Content-Type: a/b" + '; n*1="\\' * n, 30_000),
    "letters in one word": (lambda n: "\n" + "a" * n, 20_000_000),
    "punctuation marks": (lambda n: "\n" + "!?" * (n // 2), 20_000_000),
    "combining marks": (lambda n: "\na" + "\u0301\u0316" * (n // 2), 600_000),
    "ligatures": (lambda n: "\n" + "\ufdfa " * n, 1_000_000),
    "different words": (lambda n: "\n" + distinct("{} ", n), 500_000),
    "different look-alike words": (lambda n: "\n" + distinct("о{} ", n), 500_000),
    "Chinese characters": (lambda n: "\n" + "免费领取，\n" * (n // 5), 2_000_000),
    "DKIM signatures": (lambda n: SIGNATURE * n, 1_000),
}


def main() -> None:
    with Filter.scratch(Config()) as spam_filter:
        spam_filter.train((Label(is_spam), raw) for is_spam, raw in generate("small", 200))
        for name, (make, count) in CASES.items():
            times = []
            for size in (count // 10, count):
                raw = f"From: sender@example.net\n{make(size)}\n".encode()
                start = time.process_time()
                spam_filter.score(raw)
                times.append(1000 * (time.process_time() - start))
            tracemalloc.start()
            spam_filter.score(raw)
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            print(f"{count:>11,} {name:27} {times[1]:6.0f} ms {peak:5.0f} MB; a tenth: {times[0]:4.0f} ms")


if __name__ == "__main__":
    main()
