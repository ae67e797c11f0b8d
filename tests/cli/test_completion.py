import os
import subprocess
import sys
from pathlib import Path

import pytest

ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
PRESS_TAB = """
eval "$(_MILTERD_COMPLETE=bash_source milterd)"
COMP_WORDS=(milterd "$@") COMP_CWORD=$#
_milterd_completion milterd
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("de", "demo deny"),
        ("store re", "replay restore"),
        ("init --door l", "lmtp"),
        ("stats --j", "--json"),
    ],
)
def test_bash_completes_commands_options_and_choices(typed, offered):
    command = ["bash", "-c", PRESS_TAB, "bash", *typed.split()]
    assert subprocess.check_output(command, env=ENVIRONMENT, text=True).strip() == offered


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_a_script(shell):
    environment = ENVIRONMENT | {"_MILTERD_COMPLETE": f"{shell}_source"}
    assert f"{shell}_complete" in subprocess.check_output(["milterd"], env=environment, text=True)
