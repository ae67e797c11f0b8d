import sys

import pytest

from milterd.config import load_config
from milterd.errors import ConfigError
from milterd.junk.accounts import Accounts

MASTER = 'master_user = "learner"\npassword_file = "secret"\n'


@pytest.fixture
def accounts(tmp_path):
    def make(settings, **files):
        for name, text in {"secret": "s3cret", "milterd.toml": f"[imap]\n{settings}", **files}.items():
            (tmp_path / name).write_bytes(text.encode())
        return Accounts(load_config(tmp_path / "milterd.toml").imap)

    return make


def test_users_come_from_a_list_a_file_and_a_command_once_each(accounts):
    found = accounts(
        MASTER + 'users = "a@x"\nusers_file = "users"\nusers_command = "cat \'more users\'"',
        users="\ufeffb@x \r\n\r\n# left\r\nA@X\r\n",
        **{"more users": "c@x\nb@x\n"},
    )
    assert found.logins == ["a@x", "b@x", "c@x"]


@pytest.mark.parametrize("text", ["p #:ä", "p #:ä\n", "\ufeffp #:ä\r\n", "\np #:ä  \n\n", "p #:ä\r"])
def test_a_password_reads_the_same_however_it_was_saved(accounts, text):
    assert accounts(MASTER + 'users = "a"', secret=text).sasl("a") == ("PLAIN", "a\0learner\0p #:ä")


def test_a_file_of_passwords_also_names_the_users(accounts):
    found = accounts('user_passwords_file = "secret"', secret="\ufeff# staff\r\nAnn@x: one:1 \r\n\r\nb@x:two")
    assert found.logins == ["Ann@x", "b@x"]
    assert found.sasl("ann@x") == ("PLAIN", "\0ann@x\0one:1")


def test_a_systemd_credential_stands_in_for_the_file(accounts, tmp_path, monkeypatch):
    (tmp_path / "credentials").mkdir()
    (tmp_path / "credentials" / "secret").write_text("from systemd")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "credentials"))
    assert accounts(MASTER + 'users = "a"').sasl("a")[1].endswith("\0from systemd")


def test_a_login_name_stays_one_argument_of_the_token_command(accounts):
    found = accounts('users = "a"\ntoken_command = "echo t-{user}"')
    assert found.sasl("$(id);`id`") == ("XOAUTH2", "user=$(id);`id`\1auth=Bearer t-$(id);`id`\1\1")


FAILING = f'{sys.executable} -c \'exit(\\"s3\\" + \\"cret\\")\''


@pytest.mark.parametrize(
    ("settings", "files", "cause"),
    [
        ('users = "a"', {}, "one way to log in"),
        (MASTER + 'users = "a"\ntoken_command = "true"', {}, "one way to log in"),
        ('master_user = "m"\nusers = "a"', {}, "go together"),
        (MASTER, {}, "no mailbox to learn from"),
        (MASTER + 'users = "a"\nsecurity = "none"\nhost = "imap.example.org"', {}, "in the clear"),
        (MASTER + 'users = "a"\nca_file = "secret"', {}, "secret: .*certificate"),
        (MASTER + 'users = "a"', {"secret": "\n"}, "secret: .* 0 lines"),
        (MASTER + 'users = "a"', {"secret": "learner\ns3cret"}, "secret: .* 2 lines"),
        (MASTER + 'users = "a\\u0000b"', {}, "users:1: expected one login name"),
        (MASTER + 'users_file = "u"', {"u": "a\nb:s3cret"}, "u:2: expected one login name"),
        (MASTER + 'users_file = "u"', {"u": "# nobody"}, "u: names no user"),
        (MASTER + 'users_file = "absent"', {}, "absent: No such file"),
        (MASTER + 'users_command = "./absent"', {}, "absent: No such file"),
        (MASTER + 'users_command = "cat absent"', {}, "status 1.*absent"),
        (MASTER + 'users_command = "sleep 9"\ntimeout = 0.1', {}, "took more than 0.1 s"),
        (MASTER + 'users_command = "a \'b"', {}, "users_command: No closing quotation"),
        ('user_passwords_file = "secret"', {}, "secret:1: expected user:password"),
        ('user_passwords_file = "secret"', {"secret": "a:s3cret\nA:other"}, "secret:2: A already has"),
        ('user_passwords_file = "secret"', {"secret": "b:s3cret"}, "secret: no password for a"),
        ('users = "a"\ntoken_command = "echo token: s3cret"', {}, "one token"),
        (f'users = "a"\ntoken_command = "{FAILING}"', {}, "status 1"),
    ],
)
def test_a_mistake_is_named_without_the_secret(accounts, settings, files, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        accounts(settings, **files).sasl("a")
    assert "s3cret" not in str(raised.value)
