import pytest

from milterd.admin.doctor.senders import check_senders
from milterd.config import load_config
from milterd.store import Store
from milterd.store.carriers import CarrierTable
from tests.rigs.daemon import door_toml
from tests.rigs.dns import DnsStub


@pytest.fixture
def dns():
    with DnsStub() as stub:
        yield stub


@pytest.fixture
def configure(dns, tmp_path):
    def configured(toml, dkim=""):
        text = f"{toml}\n{door_toml('milter', 1)}[dkim]\nresolver = '{dns.address}'\n{dkim}"
        (tmp_path / "milterd.toml").write_text(text)
        return load_config(tmp_path / "milterd.toml")

    return configured


def complaints(config):
    return [f"{one.level}: {one.text}" for one in check_senders(config) if one.level != "ok"]


@pytest.mark.parametrize(
    ("answers", "complaint"),
    [
        ({"test": "127.0.0.2"}, None),
        ({}, "is not listed"),
        ({"test": "127.255.255.254", "invalid": "127.255.255.254"}, "gives 127.255.255.254"),
        ({"test": "127.0.0.2", "invalid": "127.0.0.2"}, "lists everything"),
    ],
)
def test_a_block_lists_test_entry_is_tried(dns, configure, answers, complaint):
    for entry, answer in answers.items():
        dns.add(f"{entry}.key.bl.example", "A", answer)
    found = complaints(configure("blocklist = { name = 'a', zone = 'key.bl.example', kind = 'domain' }"))
    assert [complaint in one and "key.bl" not in one for one in found] == ([True] if complaint else [])


def test_a_noticed_relay_is_named_until_the_settings_name_it(configure):
    with Store.open(configure("").store) as store:
        CarrierTable(store.database).note([("relay", "192.0.2.7")], 1)
    assert "advice: mail from 192.0.2.7 looks like a relay's" in complaints(configure(""))[0]
    assert complaints(configure("site.relays = '192.0.2.0/24'")) == []


def test_what_cannot_work_without_verification_is_said(dns, configure):
    assert (
        len(complaints(configure("lists.allow = 'a.example'\nsite.domains = 'b.example'", "verify = false")))
        == 2
    )
    assert dns.queries == []


@pytest.mark.parametrize(
    ("condition", "complaint"),
    [("blocklist-x = 'listed'", "no check called blocklist-x"), ("route = 'fail'", 'never gives "fail"')],
)
def test_a_rule_on_a_result_that_never_comes_is_a_fault(configure, tmp_path, condition, complaint):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules" / "a.toml").write_text(f"[[rule]]\nname = 'a'\ncheck.{condition}")
    assert complaint in complaints(configure("rules.directory = 'rules'"))[0]
