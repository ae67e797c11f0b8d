import tomllib
from pathlib import Path

import pytest

from milterd.config.rules import ListSettings
from milterd.config.schema import build
from milterd.errors import ConfigError
from milterd.features.lists import ListDecision, SenderLists
from milterd.message.headers import parse_address


def look_up(toml, sender="ann@example.org", proved=True, user=None):
    written = build(ListSettings, tomllib.loads(toml), "milterd.toml: lists", Path())
    lists = SenderLists([(None, written), *written.users.items()])
    return lists.look_up(parse_address(sender)[1], proved, user)


def decide(*arguments, **options):
    return look_up(*arguments, **options).decision


@pytest.mark.parametrize(
    "entry", ["example.org", " Example.ORG. ", "@example.org", "*@example.org", "*.example.org"]
)
def test_a_domain_covers_its_addresses_and_subdomains_however_it_is_written(entry):
    for sender in ("Ann <ANN@example.org>", "ann@news.example.org."):
        assert decide(f"deny = '{entry}'", sender) == ListDecision(False, "example.org", None)
    for sender in (
        "ann@notexample.org",
        "ann@example.org.test",
        '"ann@example.org" <x@test>',
        "example.org",
        "",
    ):
        assert decide(f"deny = '{entry}'", sender) is None


def test_an_international_domain_matches_in_either_spelling():
    assert decide("deny = 'bücher.example'", "a@xn--bcher-kva.example")
    assert decide("deny = 'xn--bcher-kva.example'", "a@BÜCHER.example")


def test_an_allowed_sender_counts_with_proof():
    assert decide("allow = 'ann@example.org'") == ListDecision(True, "ann@example.org", None)
    assert decide("allow = 'ann@example.org'", "eve@example.org") is None


def test_without_proof_an_entry_is_ignored_unless_it_needs_none():
    entry = ListDecision(True, "example.org", None)
    assert look_up("allow = 'example.org'", proved=False) == (None, entry)
    assert look_up("allow_unverified = 'example.org'", proved=False) == (entry, None)


def test_an_address_with_a_star_covers_that_name_at_every_subdomain():
    senders = "ads@example.org", "ads@a.b.example.org", "ann@a.example.org", "ads@notexample.org"
    assert [bool(decide("deny = 'ads@*.example.org'", one)) for one in senders] == [True, True, False, False]
    assert decide("deny = 'ads@example.org'", "ads@a.example.org") is None


def test_the_most_exact_entry_decides():
    assert decide("allow = 'ann@example.org'\ndeny = 'example.org'").allowed
    assert not decide("allow = 'ann@example.org'\ndeny = 'example.org'", proved=False).allowed
    assert not decide("deny = 'ann@example.org'\nallow = 'example.org'").allowed


def test_a_users_list_comes_first_and_is_theirs_alone():
    toml = "deny = 'ann@example.org'\nusers.'bob@site.test'.allow = 'example.org'"
    assert decide(toml, user="bob@site.test") == ListDecision(True, "example.org", "bob@site.test")
    assert decide(toml, user="eve@site.test") == decide(toml) == ListDecision(False, "ann@example.org", None)


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("deny = ''", "is not a domain"),
        ("deny = '192.0.2.1'", "is an IP address"),
        ("deny = 'mailto:a@x.org'", "is not one plain address"),
        ("deny = 'ads@news.*.org'", "is not a domain"),
        ("deny = '*'", "is not a domain"),
        ("deny = 'a@x.org, b@x.org'", "is not one plain address"),
        ("users.'bob@site.test'.allow = 'Ann <ann@x.org>'", '"bob@site.test": .* is not one plain address'),
        ("allow = 'x.org'\ndeny = '@X.org'", "in both allow and deny"),
    ],
)
def test_a_wrong_entry_is_named(toml, cause):
    with pytest.raises(ConfigError, match=rf"milterd\.toml: lists: .*{cause}"):
        decide(toml)
