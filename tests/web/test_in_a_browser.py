"""Chromium, Postfix, `milterd serve` and Dovecot together; and the demo."""

import json
import os
import re
import signal
import smtplib
import ssl
import subprocess
import sys
import time
from http.client import HTTPSConnection

import pytest

from milterd.config import load_config
from tests.rigs.browser import chromium
from tests.rigs.daemon import Daemon, door_toml
from tests.rigs.dovecot import PASSWORD, Dovecot
from tests.rigs.learning import near_copy
from tests.rigs.ports import free_port, wait_for
from tests.rigs.postfix import STRANGER, Postfix


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_a_user_rescues_a_message_and_the_next_one_reaches_the_inbox(trained, browser):
    site, port = trained, free_port()
    toml = (
        site.toml + f'address = "127.0.0.1:{port}"\n' + door_toml("lmtp", free_port(), site.dovecot.lmtp_port)
    )
    daemon = Daemon(site.folder, toml)
    with daemon, Postfix(load_config(daemon.config).listen[0], users=site.users) as postfix:

        def send(raw):
            before = sum(site.counts())
            with smtplib.SMTP(
                "127.0.0.1", postfix.port, "a.example.net", source_address=(STRANGER, 0)
            ) as smtp:
                smtp.sendmail("sender@example.net", [site.user], raw)
            wait_for(lambda: sum(site.counts()) > before, "the delivery")

        wanted = re.sub(rb"Subject: .*", b"Subject: Our offer\r", site.writer.write("pills"))
        send(site.writer.write("work"))
        send(wanted)
        assert site.counts() == (1, 1)
        [row] = wait_for(lambda: daemon.run("history", "--json", "--subject", "offer").splitlines())
        assert json.loads(row)["queue_id"] in postfix.log()

        browser.log_in(f"http://127.0.0.1:{port}/", site.user, PASSWORD)
        browser.type("q", "OFFER")
        browser.press("Search")
        browser.press("Our offer")
        assert "Why it went to Junk" in browser.text()
        browser.press("Not spam")
        assert "Moved to the inbox" in browser.text()
        assert site.counts() == (2, 0)
        time.sleep(1)  # the time that a lesson may take to reach every worker
        send(near_copy(wanted))
        assert site.counts() == (3, 0)

        assert browser.get_log("browser") == []  # nothing broke the Content-Security-Policy
        assert daemon.stop() == 0
    assert PASSWORD not in daemon.log()
    assert not any(PASSWORD.encode() in file.read_bytes() for file in site.folder.glob("counts.db*"))


def test_the_pages_are_served_over_tls_by_the_only_process_that_loads_their_libraries(site):
    port = free_port()
    with Dovecot(tls=True) as issuer:
        tls = f'certificate = "{issuer.certificate}"\nkey = "{issuer.folder}/key.pem"\n'
        toml = f'{site.toml}address = "127.0.0.1:{port}"\n{tls}' + door_toml("milter", free_port())
        with Daemon(site.folder, toml) as daemon:
            trusting = ssl.create_default_context(cafile=issuer.certificate)
            connection = HTTPSConnection("127.0.0.1", port, context=trusting, timeout=60)
            connection.request("GET", "/login", headers={"X-Forwarded-Proto": "http"})
            response = connection.getresponse()
            assert (response.status, "Secure" in response.headers["Set-Cookie"]) == (200, True)
            connection.close()
            loaded = [
                any("markupsafe" in part.path for part in child.memory_maps()) for child in daemon.children()
            ]
            assert sorted(loaded) == [False] * (len(loaded) - 1) + [True]


def test_the_demo_needs_nothing_and_its_buttons_work(browser, tmp_path):
    (tmp_path / "milterd.toml").write_text("not even TOML")
    command = [sys.executable, "-m", "milterd", "demo", "--web"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as demo:
        try:
            printed = "".join(demo.stdout.readline() for _ in range(4))
            url = re.search(r"http\S+", printed)[0]
            user, administrator = re.findall(r"(\S+) +password: (\S+)", printed)
            browser.log_in(url, *user)
            browser.press("You have won the school raffle!")
            for button, result in [
                ("Not spam", "Moved to the inbox"),
                ("Spam", "Moved to Junk"),
                ("Always block", "is blocked"),
                ("Always allow", "is allowed"),
                ("My filter", "office@hillside-school.example"),
                ("Remove", "Removed"),
                ("Save", "Saved"),
                ("Log out", "Log in"),
            ]:
                browser.press(button)
                assert result in browser.text(), button
            browser.log_in(url, *administrator)
            for button, result in [
                ("Rules", "lottery-win"),
                ("Users", "dana@example.org"),
                ("History", "Everyone's mail"),
                ("Notes from the meeting were shared with you", "Part of a campaign?"),
                ("Block for everyone", "is blocked for everyone"),
                ("Find", "4 messages would be flagged"),
                ("Move the ticked mail to Junk", "Moved 4 messages"),
            ]:
                browser.press(button)
                assert result in browser.text(), button
        finally:
            demo.send_signal(signal.SIGINT)
        assert (demo.communicate(timeout=60)[1], demo.returncode) == ("", 0)
    assert os.listdir(tmp_path) == ["milterd.toml"]
