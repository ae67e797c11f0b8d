import json

import pytest

DRAFT = '[[rule]]\nname = "toll"\nphrases = ["unpaid toll"]\n'


@pytest.fixture
def milterd(tmp_path, command):
    """Runs in a folder with an empty rules directory, a draft, and a corpus of 3 spam and 2 ham."""
    (tmp_path / "milterd.toml").write_text('[rules]\ndirectory = "rules"\n')
    (tmp_path / "draft.toml").write_text(DRAFT)
    for folder in ("rules", "mail", "mail/spam", "mail/ham"):
        (tmp_path / folder).mkdir()
    texts = {
        "spam/1": "unpaid toll",
        "spam/2": "Unpaid toll!",
        "spam/3": "pills",
        "ham/1": "a toll",
        "ham/2": "hi",
    }
    for name, text in texts.items():
        (tmp_path / "mail" / name).write_text(f"From: a@example.org\nSubject: \x1b[2J{name}\n\n{text}\n")
    (tmp_path / "mail/index").write_text("".join(f"{name[:-2]} {name}\n" for name in texts))

    def run(*arguments, status=0):
        done = command(*arguments, status=status)
        return done.stdout + done.stderr

    return run


def test_the_bundled_rules_do_what_their_examples_say(milterd):
    assert milterd("rules", "check").endswith(" examples, 0 failed\n")


def test_replacing_a_bundled_rule_fails_only_by_its_own_examples(milterd, tmp_path):
    replacement = '[[rule]]\nname = "hurry"\nphrases = ["eilt"]\n'
    (tmp_path / "rules/site.toml").write_text(replacement)
    assert milterd("rules", "check").endswith(" 0 failed\n")
    (tmp_path / "rules/site.toml").write_text(replacement + 'fires_on = ["act now"]')
    assert milterd("rules", "check", status=1).count("does not fire") == 1


def test_check_takes_a_folder_of_drafts(milterd, tmp_path):
    (tmp_path / "mail/toll.toml").write_text(DRAFT + 'not_on = ["unpaid toll"]')
    assert "toll.toml:1" in milterd("rules", "check", "mail", status=1)


def test_check_names_each_example_that_fails(milterd, tmp_path):
    examples = 'fires_on = [{ file = "../mail/spam/1" }, "paid toll"]\nnot_on = [{ subject = "Unpaid toll" }]'
    (tmp_path / "rules/site.toml").write_text(DRAFT + examples)
    output = milterd("rules", "check", status=1)
    assert 'site.toml:1: rule "toll": fires_on 2 does not fire it: paid toll\n' in output
    assert 'rule "toll": not_on 1 fires it: Unpaid toll\n' in output
    assert "2 failed" in output


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("link_hots = 'a'", 'did you mean "link_host"?'),
        ("fires_on = [{ file = 'gone.eml' }]", "gone.eml: No such file"),
        ("fires_on = [{ headers = 'ann' }]", "is not a header line"),
        ('fires_on = [{ attachment = "a\\nb" }]', "no such attachment can be made"),
    ],
)
def test_a_mistake_in_a_draft_is_one_line(milterd, tmp_path, keys, cause):
    (tmp_path / "draft.toml").write_text(DRAFT + keys)
    [line] = milterd("rules", "check", "draft.toml", status=1).splitlines()
    assert line.startswith('milterd: draft.toml:1: rule "toll": ')
    assert cause in line


@pytest.mark.parametrize(
    "mail", [["--corpus", "mail"], ["mail"], ["--spam", "mail/spam", "--ham", "mail/ham"]]
)
def test_try_reports_the_hits_in_each_class_and_opens_no_store(milterd, tmp_path, mail):
    assert milterd("rules", "try", "draft.toml", "--samples", "1", *mail).splitlines() == [
        "toll",
        "  spam: 2 of 3 (66.7%)",
        "    mail/spam/1  a@example.org  \\x1b[2Jspam/1",
        "  ham: 0 of 2 (0.0%)",
    ]
    assert not (tmp_path / "counts.db").exists()


def test_try_takes_bare_phrases_and_mail_of_no_class(milterd):
    output = milterd("rules", "try", "--phrase", "toll", "--phrase", "pills", "mail/spam", "--json")
    assert [json.loads(line)["unlabelled"]["hits"] for line in output.splitlines()] == [2, 1]


def test_try_says_what_it_could_not_read_or_judge(milterd, tmp_path):
    (tmp_path / "draft.toml").write_text(DRAFT + "dkim_aligned = false")
    (tmp_path / "mail/spam/3").unlink()
    output = milterd("rules", "try", "draft.toml", "mail")
    assert "spam: 0 of 2" in output
    assert "skipped mail/spam/3: No such file" in output
    assert "asks about DKIM, so it cannot fire here" in output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mail"], "no rule to try"),
        (["draft.toml"], "no mail to try it on"),
        (["draft.toml", "gone"], "gone: No such"),
    ],
)
def test_try_needs_a_rule_and_mail(milterd, arguments, cause):
    assert cause in milterd("rules", "try", *arguments, status=1)


def test_list_shows_every_rule_as_neutral_before_there_is_a_store(milterd, tmp_path):
    rows = milterd("rules", "list").splitlines()[1:]
    assert len(rows) >= 60
    assert {tuple(row.split()[1:4]) for row in rows} == {("0/0", "0/0", "+0.00")}
    assert not (tmp_path / "counts.db").exists()


def test_a_new_rule_is_neutral_until_training_again_fills_in_its_counts_once(milterd, tmp_path):
    def toll():
        [row] = [row for row in json.loads(milterd("rules", "list", "--json")) if row["name"] == "toll"]
        return (row["spam"], row["checked_spam"], row["ham"], row["checked_ham"]), row["weight"]

    milterd("train", "--corpus", "mail")
    (tmp_path / "rules/site.toml").write_text(DRAFT)
    assert toll() == ((0, 0, 0, 0), 0)
    for _ in range(2):
        milterd("train", "--corpus", "mail")
        counts, weight = toll()
        assert counts == (2, 3, 0, 2)
        assert weight > 0
    (tmp_path / "rules/site.toml").write_text(DRAFT.replace("unpaid", "paid"))
    assert toll() == ((0, 0, 0, 0), 0)
