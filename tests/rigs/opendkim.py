"""A private OpenDKIM that signs one domain's mail from 127.0.0.1, as it does by default. It asks no DNS."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.rigs.ports import free_port, is_listening, wait_for


@contextmanager
def opendkim(domain: str) -> Iterator[str]:
    """Yields the line for main.cf."""
    with tempfile.TemporaryDirectory() as folder:
        key, settings, port = Path(folder, "key"), Path(folder, "opendkim.conf"), free_port()
        subprocess.run(["openssl", "genrsa", "-out", key, "1024"], check=True, capture_output=True)
        settings.write_text(
            f"Mode s\nDomain {domain}\nSelector test\nKeyFile {key}\nRequireSafeKeys no\n"
            f"Socket inet:{port}@127.0.0.1\n"
        )
        with subprocess.Popen(["/usr/sbin/opendkim", "-f", "-x", settings]) as process:
            try:
                wait_for(lambda: is_listening(port), "OpenDKIM")
                yield f"smtpd_milters = inet:127.0.0.1:{port}"
            finally:
                process.kill()
