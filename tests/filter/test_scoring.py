import random
from dataclasses import replace

import pytest

from milterd.checks import Result, Results
from milterd.config.rules import ListSettings
from milterd.config.scoring import BayesSettings, FeatureSettings
from milterd.filter import Filter, Label, Origin
from tests.rigs.mail import campaign, html, message, multipart, stream

UNSEEN = stream(150, seed=50)


def mistakes(spam_filter):
    return sum((spam_filter.score(raw).probability > 0.5) != label for label, raw in UNSEEN)


def test_a_trained_store_tells_the_classes_apart(trained):
    assert mistakes(trained) <= 3
    assert not any(trained.score(raw).flagged for label, raw in UNSEEN if label is Label.HAM)
    assert sum(trained.score(raw).flagged for _, raw in UNSEEN) > 30


@pytest.mark.parametrize("first", Label)
def test_one_class_after_the_other_filters_as_an_interleaved_run_does(sqlite_config, trained, first):
    with Filter.scratch(sqlite_config) as spam_filter:
        for label in (first, first.other):
            spam_filter.train(one for one in stream(240) if one[0] is label)
        for _, raw in UNSEEN[:30]:
            assert spam_filter.score(raw).probability == pytest.approx(
                trained.score(raw).probability, abs=0.1
            )


def test_where_labels_are_often_wrong_one_that_contradicts_a_sure_score_weighs_little(sqlite_config):
    def weight_of_a_wrong_label(flip_every):
        with Filter.scratch(sqlite_config) as spam_filter:
            for number, (label, raw) in enumerate(stream(900), 1):
                spam_filter.learn(raw, label if number % flip_every else label.other)
            sure_ham = min(
                (raw for _, raw in UNSEEN), key=lambda raw: abs(spam_filter.score(raw).log_odds + 5)
            )
            spam_filter.learn(sure_ham, Label.SPAM)
            return spam_filter.lesson(spam_filter.read(sure_ham).identity, None).site_weight

    assert 0 < weight_of_a_wrong_label(20) < weight_of_a_wrong_label(1000) / 2


def test_an_old_filters_verdicts_teach_nothing(sqlite_config, trained):
    def marked(raw):
        return b"X-Spam-Flag: YES\nX-Spamd-Bar: +++\n" + raw.replace(b"Subject: ", b"Subject: [SPAM] ")

    with Filter.scratch(sqlite_config) as spam_filter:
        spam_filter.train((label, marked(raw) if label else raw) for label, raw in stream(240))
        assert [spam_filter.score(raw) for _, raw in UNSEEN] == [trained.score(raw) for _, raw in UNSEEN]


@pytest.mark.parametrize("method", ["default", "textbook"])
@pytest.mark.parametrize("user", [None, "a@example.org"])
def test_a_store_that_has_seen_only_spam_flags_nothing(sqlite_config, method, user):
    with Filter.scratch(replace(sqlite_config, bayes=BayesSettings(method))) as spam_filter:
        spam = [one for one in stream(60) if one[0]]
        spam_filter.train(spam, user)
        assert spam_filter.score(spam[0][1], user).probability == 0.5
        assert "no ham yet" in spam_filter.needs()


def test_a_message_with_no_text_can_be_learned(trained):
    def bare(number):
        return multipart(f"Content-Type: application/x-lure; name={number}.iso\n\nxx")

    before = trained.score(bare(2)).log_odds
    trained.learn(bare(1), Label.SPAM)
    assert trained.score(bare(2)).log_odds > before + 1


def test_a_megabyte_of_random_filler_does_not_hide_spam(trained):
    chance = random.Random(0)
    filler = " ".join(f"{chance.getrandbits(32):x}" for _ in range(120_000)).encode()
    spam = max((raw for _, raw in UNSEEN), key=lambda raw: trained.score(raw).log_odds)
    padded = spam.replace(b"\n\n", b"\n\n" + filler + b"\n")
    assert trained.score(padded).flagged
    trained.learn(padded, Label.SPAM)
    assert trained.store.database.value("SELECT max(length(keys)) FROM features") <= 32_000


@pytest.mark.parametrize("method", ["default", "textbook"])
def test_the_reasons_add_up_to_the_score(trained, method):
    trained.learn(campaign("promo"), Label.SPAM, "a@example.org", Origin.CORRECTION)
    with Filter.open(replace(trained.config, bayes=BayesSettings(method))) as spam_filter:
        for raw in (
            campaign("promo", 1),
            UNSEEN[0][1],
            UNSEEN[1][1] + b"Nigerian prince " + b"x y " * 50_000,
        ):
            explained = spam_filter.explain(raw, "a@example.org")
            total = explained.prior + sum(reason.log_odds for reason in explained.reasons)
            assert total == pytest.approx(explained.verdict.log_odds)


def test_reasons_name_features_in_words(trained):
    raw = message("Cheapest 免费 {0} at http://shop.example.com/", "Big sale", "X-Mailer: Blaster\n")
    trained.learn(raw, Label.SPAM)
    assert {reason.name for reason in trained.explain(raw).reasons} >= {
        'the word "cheapest"',
        'a word that starts "cheap"',
        '"免 费" in the text',
        '"big sale" in the subject',
        '"blaster" in the X-Mailer header',
        "the header To before X-Mailer",
        "a link into the domain example.com",
    }


@pytest.mark.parametrize("source", ["words", "pairs", "subject", "headers", "tfidf"])
def test_only_the_chosen_source_is_evidence(sqlite_config, source):
    with Filter.scratch(replace(sqlite_config, features=FeatureSettings((source,)))) as spam_filter:
        spam_filter.train(stream(30))
        assert {reason.source for reason in spam_filter.explain(UNSEEN[0][1]).reasons} == {
            source.replace("tfidf", "words")
        }


def test_tfidf_stresses_words_that_are_rare_in_the_store_or_frequent_in_the_message(trained):
    for number in range(20):
        trained.learn(message(f"usual n{number}"), Label(number % 2))
    trained.learn(message("once twice"), Label.SPAM)
    reasons = trained.explain(message("usual once twice twice")).reasons
    emphasis = {reason.name: reason.emphasis for reason in reasons}
    assert emphasis['the word "usual"'] < emphasis['the word "once"'] < emphasis['the word "twice"']


def test_a_list_overrules_the_classifier(trained):
    lists = ListSettings(allow=("example.net",), deny=("bad.example",))
    spam = next(raw for _, raw in UNSEEN if trained.score(raw).flagged)
    with Filter.open(replace(trained.config, lists=lists)) as spam_filter:
        assert spam_filter.score(spam).flagged
        assert not spam_filter.score(
            spam_filter.read(spam, Results(dkim=Result("pass", "example.net", True)))
        ).flagged
        assert spam_filter.explain(message(sender="x@bad.example")).verdict.listed.entry == "bad.example"


def test_mangled_mail_is_always_scored_explained_and_learned(trained):
    chance = random.Random(0)
    seeds = [
        html('<a href="http://a.example/é">x</a><div style="display:none">&#x41;y</div><style>a{}</style>'),
        multipart(
            "Content-Type: text/plain; charset*0*=utf-8''x\nContent-Transfer-Encoding: base64\n\naGk=",
            "Content-Type: message/rfc822\n\nSubject: =?utf-16?b?//5o?= =?x?q?=0A?=\n\nwww.b.example",
        ),
        message("ｈｉ 你好", "=?utf-8?q?a=0Ab?=", "Received: from a (b) by c; d\nCc: =?utf-8?q?=0A=0D?=\n"),
    ]
    pieces = [
        b"\n",
        b"\r",
        b"\0",
        b"\xff",
        b"<",
        b'"',
        b"=?",
        b"--b\n",
        b"&#",
        b";",
        b"*",
        b" ",
        b"\xe2\x80\xa8",
    ]
    with trained.transaction():
        for _ in range(1500):
            raw = bytearray(chance.choice(seeds))
            for _ in range(chance.randrange(1, 6)):
                at = chance.randrange(len(raw) + 1)
                raw[at : at + chance.choice([0, 0, 1, 30])] = chance.choice(pieces)
            reading = trained.read(bytes(raw))
            assert 0 <= trained.explain(reading).verdict.probability <= 1
            trained.learn(reading, Label(chance.randrange(2)))


def spammiest(spam_filter):
    return max((raw for _, raw in UNSEEN), key=lambda raw: spam_filter.score(raw).log_odds)


@pytest.mark.parametrize("words", [500, 2000, 6000, 20_000])
def test_no_amount_of_random_words_in_front_hides_spam(trained, words):
    filler = " ".join(f"x{random.Random(n).getrandbits(32):x}" for n in range(words)).encode()
    assert trained.score(spammiest(trained).replace(b"\n\n", b"\n\n" + filler + b"\n")).flagged


def test_the_sites_own_good_mail_at_the_end_does_not_hide_spam(trained):
    def text(label):
        return b" ".join(raw.partition(b"\n\n")[2] for kind, raw in UNSEEN if kind is label)

    padded = message(text(Label.SPAM)[:800] + b" " + text(Label.HAM))
    explained = trained.explain(padded)
    (core,) = (reason.log_odds for reason in explained.reasons if reason.source == "core")
    assert explained.verdict.flagged
    assert explained.verdict.log_odds - core < 0


def test_forged_reply_and_list_headers_do_not_hide_spam(sqlite_config):
    thread = b"In-Reply-To: <1@example.net>\nReferences: <1@example.net>\nList-Id: <users.example.net>\n"
    with Filter.scratch(sqlite_config) as spam_filter:
        spam_filter.train((label, raw if label else thread + raw) for label, raw in stream(600))
        caught = [raw for _, raw in UNSEEN if spam_filter.score(raw).flagged]
        assert len(caught) > 40
        assert sum(not spam_filter.score(thread + raw).flagged for raw in caught) <= len(caught) / 10
