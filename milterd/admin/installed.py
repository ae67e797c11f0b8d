"""What the Postfix and Dovecot on this host are set to, by their own tools. Nothing is changed.

The tools honour MAIL_CONFIG and CONFIG_FILE, which is how another instance is chosen.
"""

import os
import shutil
import subprocess


def has_postfix() -> bool:
    """Without main.cf postconf fails, and takes a second over it."""
    folder = os.environ.get("MAIL_CONFIG") or _ask("postconf", "-dh", "config_directory")
    return bool(folder) and os.path.exists(f"{folder}/main.cf")


def postconf(*arguments: str) -> str:
    """Empty if the answer is, and if there is no Postfix here."""
    return _ask("postconf", *arguments) if has_postfix() else ""


def doveconf(*arguments: str) -> str:
    """Empty if the answer is, and if there is no Dovecot here."""
    return _ask("doveconf", *arguments)


def _ask(name: str, *arguments: str) -> str:
    program = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if not program:
        return ""
    done = subprocess.run([program, *arguments], capture_output=True, text=True, errors="surrogateescape")
    return "" if done.returncode else done.stdout.strip()
