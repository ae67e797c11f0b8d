import random

import pytest

from milterd.addresses import Mailboxes, read_aliases
from milterd.config.addresses import AddressSettings
from milterd.errors import ConfigError

ALIASES = """\
# virtual(5)
Sales@example.org   Alice@example.org
team@example.org    sales@example.org,
  # a comment inside an entry
    bob@example.org
sales@example.org   second@example.org
bob@example.org     bob@example.org
carol@example.org   carol@example.org, carol@example.net
bob+work@example.org office@example.org
@old.example        @example.org
@catch.example      bob@example.org
ping@example.org    pong@example.org
pong@example.org    ping@example.org

# aliases(5)
root: alice
"the boss" : alice, "|/usr/bin/vacation alice"
list: :include:/etc/list
"""


def mailboxes(folder, text, **settings):
    (folder / "aliases").write_bytes(text.encode())
    return Mailboxes(AddressSettings((folder / "aliases",), **settings))


@pytest.mark.parametrize(
    "address", ["<Alice+a+b@Example.ORG>", '"alice"@example.org', "@relay.example:alice@example.org."]
)
def test_spelling_makes_no_difference(address):
    assert Mailboxes(AddressSettings()).mailbox(address) == "alice@example.org"


def test_any_delimiter_starts_a_tag_but_not_an_address():
    mailbox = Mailboxes(AddressSettings(delimiters="+-")).mailbox
    assert [mailbox("a-b+c@my-site.org"), mailbox("+1555@x.org")] == ["a@my-site.org", "+1555@x.org"]


@pytest.mark.parametrize(
    "saved", [ALIASES, "\ufeff" + ALIASES.replace("\n", "  \r\n\r\n")], ids=["clean", "typed"]
)
@pytest.mark.parametrize(
    ("address", "reached"),
    [
        ("sales+x@example.org", "alice@example.org"),
        ("team@example.org", "alice@example.org bob@example.org"),
        ("carol@example.org", "carol@example.org carol@example.net"),
        ("bob+work@example.org", "office@example.org"),
        ("sales@old.example", "alice@example.org"),
        ("anyone@catch.example", "bob@example.org"),
        ("root@example.org", "alice@example.org"),
        ('"the boss"@example.org', "alice@example.org"),
        ("list@example.org", "list@example.org"),
        ("ping@example.org", ""),
    ],
)
def test_aliases_are_followed_as_postfix_follows_them(tmp_path, saved, address, reached):
    assert mailboxes(tmp_path, saved).reached_by([address]) == set(reached.split())


def test_an_alias_for_several_stands_for_itself(tmp_path):
    assert mailboxes(tmp_path, ALIASES).mailbox("Team+x@example.org") == "team@example.org"


@pytest.mark.parametrize(
    ("address", "reached"),
    [
        ("sales@hosted.example", "alice@example.org"),
        ("info@hosted.example", "info@hosted.example"),
        ("info@example.org", "bob@example.org"),
        ("info@localhost", "bob@example.org"),
        ("root@hosted.example", "root@hosted.example"),
        ("root@example.org", "root@example.org"),
        ("root@localhost", "carol@example.org"),
    ],
)
def test_a_bare_target_takes_myorigin_and_a_bare_key_matches_local_domains_only(tmp_path, address, reached):
    text = "sales@hosted.example alice\ninfo bob\nroot: carol\n"
    found = mailboxes(tmp_path, text, origin="Example.org", local_domains=("localhost",))
    assert found.mailbox(address) == reached


def test_a_system_account_is_one_mailbox_in_every_local_domain(tmp_path):
    text = "alice@example.org alice\nroot: alice\nbob: bob, alice\n"
    domains = ("example.org", "mx.example.org")
    found = mailboxes(tmp_path, text, origin="mx.example.org", local_domains=domains, system_accounts=True)
    names = ("alice", "Alice+x@example.org", "alice@mx.example.org", "root@example.org")
    assert set(map(found.mailbox, names)) == {"alice@example.org"}
    assert found.reached_by(["bob@example.org"]) == {"alice@example.org", "bob@example.org"}
    assert found.mailbox("alice@hosted.example") == "alice@hosted.example"


def test_the_file_that_the_first_release_wrote_for_system_accounts_still_holds(tmp_path):
    found = mailboxes(tmp_path, '"" @example.org\n@localhost @example.org\n')
    assert {found.mailbox("alice"), found.mailbox("alice@localhost")} == {"alice@example.org"}


def test_the_first_file_that_has_an_alias_wins(tmp_path):
    (tmp_path / "one").write_text("a@x b@x\n")
    (tmp_path / "two").write_text("a@x c@x\nb@x d@x\n")
    assert Mailboxes(AddressSettings((tmp_path / "one", tmp_path / "two"))).mailbox("a@x") == "d@x"


def test_lines_that_postmap_tolerates_are_skipped_and_named(tmp_path):
    file = tmp_path / "virtual"
    file.write_bytes(b'# caf\xe9\nlonely@x\na@x "b\n"c@x d@x\nsales@x alice@x\n')
    assert Mailboxes(AddressSettings((file,))).mailbox("sales@x") == "alice@x"
    assert read_aliases([file]).skipped == [f"{file}:{number}" for number in (2, 3, 4)]


def test_a_compiled_table_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"not its \.db"):
        mailboxes(tmp_path, "\0\0db")


def test_random_files_load_and_every_look_up_ends(tmp_path):
    rng, changed = random.Random(4), 0
    pieces = ["a", "b", "a+t", "@x", "@y", " ", " ", ",", ":", "\n", '"', "\\", "#", "|", "é", "<", "\na "]
    for _ in range(600):
        settings = rng.choice([{}, {"origin": "y", "local_domains": ("x", "y"), "system_accounts": True}])
        found = mailboxes(tmp_path, "".join(rng.choices(pieces, k=12)), **settings)
        assert found.mailbox("a+t@x")
        changed += found.mailbox("a+t@x") != "a@x"
    assert changed > 30
