"""The lines that Dovecot 2.3 and 2.4 need. `init` prints them, and the manual shows them."""

from collections.abc import Sequence
from pathlib import PurePath

from milterd.config.endpoint import Endpoint

Version = tuple[int, ...]

V2_3, V2_4 = (2, 3), (2, 4)
MASTER_USER = "learner"
MASTER_USERS_FILE = PurePath("/etc/milterd/dovecot-master")
SIEVE_SCRIPT = PurePath("/etc/milterd/milterd.sieve")
USERDB_SOCKET = "milterd-userdb"  # Dovecot tells a socket's kind by the end of its name

# What mail programs call the folder that they make on a server that marks none.
_CLIENTS_NAMES = ("Spam", "Junk E-mail", "Junk Email")


def sieve_rule(prefix: str = "", marked: Sequence[str] = ("Junk",)) -> str:
    """Files spam in the first folder that the user has: one `marked` as Junk, or a mail program's own.

    The names are spelled out, because Dovecot 2.3 has Sieve's special-use extension off by default.
    It tests the flag, not the probability: Sieve's numeric comparison ignores decimals (RFC 4790 §9.1).
    """
    folders = [quoted(prefix + name) for name in dict.fromkeys([*marked, *_CLIENTS_NAMES])]
    tests = "  els".join(f"if mailboxexists {folder} {{ fileinto {folder}; }}\n" for folder in folders)
    return f"""\
require ["fileinto", "mailbox"];
if header :is "X-Spam-Flag" "YES" {{
  {tests}  else {{ fileinto :create {quoted(prefix + (marked[0] if marked else "Junk"))}; }}
  stop;
}}
"""


def master_user_settings(users_file: PurePath = MASTER_USERS_FILE, version: Version = V2_3) -> str:
    """Those in `users_file` may open any mailbox.

    A domain that auth_default_realm adds to their name is ignored, and their logins stay out of last_login.
    """
    if version < V2_4:
        return block(
            "passdb",
            "driver = passwd-file",
            f"args = username_format=%n {users_file}",
            "override_fields = userdb_last_login_dict=",
            "master = yes",
        )
    return block(
        "passdb milterd-master",
        "driver = passwd-file",
        f"passwd_file_path = {users_file}",
        "auth_username_format = %{user | username}",
        block("fields", "userdb_last_login/dict ="),
        "master = yes",
    )


def master_user_entry(password_hash: str, name: str = MASTER_USER) -> str:
    """The line of the master users' file. `password_hash` is as `doveadm pw` prints it."""
    return f"{name}:{password_hash}\n"


def sieve_settings(
    script: PurePath = SIEVE_SCRIPT,
    version: Version = V2_3,
    key: str = "sieve_before",
    protocols: Sequence[str] = ("lmtp",),
) -> str:
    """Run `script` before each user's own, and subscribe a folder that it makes. `key` is for 2.3."""
    if version < V2_4:
        plugin, before = "mail_plugins = $mail_plugins sieve", block("plugin", f"{key} = {script}")
    else:
        plugin = block("mail_plugins", "sieve = yes")
        before = block("sieve_script milterd", "type = before", f"path = {script}")
    switches = (block(f"protocol {name}", plugin, "lda_mailbox_autosubscribe = yes") for name in protocols)
    return "".join(switches) + before


def subscription(namespace: str, name: str) -> str:
    return block(f"namespace {namespace}", block(f"mailbox {quoted(name)}", "auto = subscribe"))


def lmtp_listener(endpoint: Endpoint, version: Version = V2_3) -> str:
    where = f"{'address' if version < V2_4 else 'listen'} = {endpoint.host}", f"port = {endpoint.port}"
    return block("service lmtp", block("inet_listener milterd", *where))


def userdb_listener(user: str) -> str:
    """A socket on which `user` can list the mailboxes."""
    return block("service auth", block(f"unix_listener {USERDB_SOCKET}", f"user = {user}", "mode = 0600"))


def block(title: str, *inside: str) -> str:
    lines = "".join(f"  {line}\n" for text in inside for line in text.splitlines())
    return f"{title} {{\n{lines}}}\n"


def quoted(text: str) -> str:
    """For Sieve and for Dovecot's configuration alike."""
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))
