import pytest

from milterd.checks import NO_RESULTS, Result, Results
from milterd.config.rules import RuleSettings
from milterd.config.scoring import FeatureSettings
from milterd.features.extractor import Extractor
from milterd.features.rules import load_rules
from milterd.message.read import read_message
from tests.rigs.mail import message

EXTRACTOR = Extractor(FeatureSettings().sources, load_rules(RuleSettings()), None)


def features(raw, dkim=NO_RESULTS):
    found, _ = EXTRACTOR.extract(read_message(raw), dkim)
    return found.keys.tolist(), found.marks, found.checks


@pytest.mark.parametrize("header", ["Date: {}\n", "Received: from a.example by b.example; {}\n"])
def test_when_mail_was_sent_is_no_feature(header):
    old, new = "Tue, 7 May 2002 14:37:01 -0500", "Mon, 04 Jan 2027 09:00:00 +0000"
    assert features(message(headers=header.format(old))) == features(message(headers=header.format(new)))


def test_long_words_that_start_alike_are_told_apart():
    assert features(message("international")) != features(message("internationally"))


def test_a_dns_failure_is_no_more_evidence_than_no_look_up():
    assert features(message(), Results(dkim=Result("temperror"))) == features(message())
    assert features(message(), Results(dkim=Result("fail"))) != features(message())


@pytest.mark.parametrize("character", "¡¿กက႟ក€字🙂")
def test_a_symbol_or_a_letter_of_an_unspaced_script_is_a_word_by_itself(character):
    assert features(message(f"x{character}{character}y")) == features(message(f"x {character} {character} y"))


@pytest.mark.parametrize("character", "éжༀაᠠ")
def test_other_letters_are_part_of_their_word(character):
    assert features(message(f"{character}{character}")) != features(message(f"{character} {character}"))
