"""The lines that Dovecot 2.3 needs. `init` prints them, the docs show them and the tests apply them."""

from pathlib import PurePath

MASTER_USER = "learner"
MASTER_USERS_FILE = PurePath("/etc/dovecot/milterd-master")
SIEVE_SCRIPT = PurePath("/etc/dovecot/milterd.sieve")

# The flag, not the probability: Sieve's numeric comparison ignores decimals (RFC 4790 §9.1).
SIEVE_RULE = """\
require ["fileinto", "mailbox"];
if header :is "X-Spam-Flag" "YES" {
  fileinto :create "Junk";
  stop;
}
"""


def master_user_settings(users_file: PurePath = MASTER_USERS_FILE) -> str:
    """For `dovecot.conf`: those listed in `users_file` may open any mailbox."""
    return f"""\
passdb {{
  driver = passwd-file
  args = {users_file}
  master = yes
}}
"""


def master_user_entry(password_hash: str, name: str = MASTER_USER) -> str:
    """The line of the master users' file. `password_hash` is as `doveadm pw` prints it."""
    return f"{name}:{password_hash}\n"


def sieve_settings(script: PurePath = SIEVE_SCRIPT) -> str:
    """For `dovecot.conf`: run `script`, which holds SIEVE_RULE, before each user's own."""
    return f"""\
protocol lmtp {{
  mail_plugins = $mail_plugins sieve
}}
plugin {{
  sieve_before = {script}
}}
"""
