import random
from contextlib import suppress

import pytest

from milterd.addresses import Mailboxes
from milterd.config.serving import AddressSettings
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
    return Mailboxes(AddressSettings(folder / "aliases", **settings))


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
    ("text", "cause"),
    [
        ("a b\nlonely@example.org\n", 'aliases:2: "lonely@example.org" has no destination'),
        ('a "b\n', "aliases:1: expected"),
        ("\0\0db", "not its .db"),
    ],
)
def test_a_wrong_file_is_named_with_its_cause(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause):
        mailboxes(tmp_path, text)


def test_random_files_load_or_are_refused_and_every_look_up_ends(tmp_path):
    rng, loaded = random.Random(4), 0
    pieces = ["a", "b", "a+t", "@x", "@y", " ", " ", ",", ":", "\n", '"', "\\", "#", "|", "é", "<"]
    for _ in range(600):
        with suppress(ConfigError):
            found = mailboxes(tmp_path, "".join(rng.choices(pieces, k=12)))
            assert found.mailbox("a+t@x")
            loaded += 1
    assert loaded > 80
