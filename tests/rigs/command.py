"""Run the `milterd` command as a user does."""

import subprocess
import sys
from pathlib import Path
from typing import Any


def milterd(
    folder: Path, *arguments: object, status: int = 0, **options: Any
) -> subprocess.CompletedProcess[str]:
    """In `folder`, on its `milterd.toml`. It must end with `status`, and without a traceback."""
    command = [sys.executable, "-m", "milterd", "--config", "milterd.toml", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stdout + done.stderr
    return done
