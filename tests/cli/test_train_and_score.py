import json

import pytest

from tests.rigs.mail import campaign, message, multipart, stream, write_folder

TEXTBOOK = """
[rules]
directory = "rules"
bundled = false
[features]
sources = ["rules"]
[bayes]
method = "textbook"
smoothing = 0
"""
RULES = """
[[rule]]
name = "nigerian-prince"
phrases = ["Nigerian Prince"]
[[rule]]
name = "congratulations"
phrases = ["Congratulations"]
"""


def probability(command, raw, *options):
    return json.loads(command("score", "--json", *options, "-", stdin=raw.decode()).stdout)["probability"]


def test_the_textbook_case(command, tmp_path):
    (tmp_path / "milterd.toml").write_text(TEXTBOOK)
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/site.toml").write_text(RULES)
    for label, count, princes, greetings in (("spam", 20, 15, 17), ("ham", 80, 5, 7)):
        bodies = (
            "Nigerian Prince. " * (n < princes) + "Congratulations!" * (n < greetings) for n in range(count)
        )
        write_folder(tmp_path / label, [message(body, f"{label} {n}") for n, body in enumerate(bodies)])
    assert command("train", "--spam", "spam", "--ham", "ham").stdout == "20 spam and 80 ham: 100 learned\n"
    both = message("Congratulations from a Nigerian Prince")
    assert round(probability(command, both), 4) == 0.9668
    assert round(probability(command, message("A Nigerian Prince")), 4) == 0.3303
    shown = command("explain", "-", stdin=both.decode()).stdout
    for line in ("P(spam) = 0.2000", "P(this | spam) = 0.7500, P(this | ham) = 0.0625", "message) = 0.9668"):
        assert line in shown


def test_a_new_store_scores_and_says_what_it_needs(command):
    for name in ("score", "explain"):
        done = command(name, "-", stdin=message().decode())
        assert "0.5000" in done.stdout
        assert "no ham yet" in done.stderr


def test_a_corpus_is_trained_past_its_unreadable_messages_and_forgotten(command, tmp_path):
    mail = stream(30)
    write_folder(tmp_path / "c/data", [raw for _, raw in mail])
    lines = [f"{label} data/{n:05}.eml\n" for n, (label, _) in enumerate(mail)]
    (tmp_path / "c/index").write_text("spam data/gone\n" + "".join(lines))
    done = command("train", "--corpus", "c")
    assert done.stdout == "10 spam and 20 ham: 30 learned, 1 unreadable\n"
    assert "skipped c/data/gone: No such file" in done.stderr
    assert probability(command, mail[0][1]) > 0.9
    assert command("forget", "c/data").stdout == "30 forgotten\n"
    assert probability(command, mail[0][1]) == 0.5


def test_train_attached_learns_what_was_forwarded_and_not_the_forward(command, tmp_path):
    forward = multipart("\nIs this spam?", f"Content-Type: message/rfc822\n\n{campaign('promo').decode()}")
    write_folder(tmp_path / "reports", [forward, message("Nothing attached.")])
    done = command("train", "--attached", "--spam", "reports")
    assert done.stdout == "1 spam and 0 ham: 1 learned, 1 unreadable\n"
    assert "already known" in command("train", "--spam", "-", stdin=campaign("promo").decode()).stdout


def test_a_user_is_the_same_however_the_address_is_written(command, tmp_path):
    write_folder(tmp_path / "ham", [raw for _, raw in stream(5)])
    write_folder(tmp_path / "spam", [campaign("old")])
    command("train", "--spam", "spam", "--ham", "ham")
    command("train", "--user", "Alice+shop@Example.org", "--spam", "-", stdin=campaign("promo").decode())
    assert probability(command, campaign("promo", 1), "--user", "alice@example.org") > 0.9
    assert probability(command, campaign("promo", 1), "--user", "bob@example.org") < 0.9


def test_explain_names_the_list_that_decided_and_prints_mail_as_text(command, tmp_path):
    (tmp_path / "milterd.toml").write_text('[lists]\ndeny = ["example.net"]')
    hostile = message("see http://a\x9b\x1b[2j.example \x9bword")
    write_folder(tmp_path / "spam", [hostile])
    write_folder(tmp_path / "ham", [message()])
    command("train", "--spam", "spam", "--ham", "ham")
    shown = command("explain", "--top", "99", "spam").stdout
    assert "Decided by deny: example.net is on the site's deny list." in shown
    assert "\\x1b" in shown
    assert shown.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "--spam", "gone"], "gone: No such file or directory"),
        (["train", "--corpus", "."], "index: No such file or directory"),
        (["train"], "train needs --spam, --ham or --corpus"),
        (["score", "gone.eml"], "gone.eml: No such file or directory"),
        (["--config", "gone.toml", "score", "-"], "gone.toml: No such file or directory"),
    ],
)
def test_a_wrong_path_is_one_line(command, arguments, cause):
    assert command(*arguments, status=1).stderr == f"milterd: {cause}\n"
