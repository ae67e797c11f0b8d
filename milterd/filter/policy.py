"""What decides a message in place of the classifier: the first of `STEPS` that holds."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from milterd.checks.results import Results
from milterd.features.lists import ListDecision, Listing
from milterd.filter.correspondents import Acquaintance


class Case(NamedTuple):
    """All that a step may look at: one message, for one user."""

    results: Results
    listing: Listing
    #: For each action, the name of the first rule that asks for it.
    rules: Mapping[str, str]
    sender: Acquaintance
    #: The user has moved a near copy of this message to Junk.
    is_junked: bool
    #: `[dmarc] flag`
    flags_dmarc: bool


class Step(NamedTuple):
    name: str
    flags: bool
    #: Why the step holds, in a sentence for the recipient. Empty if it does not.
    reason: Callable[[Case], str]


def _own_mail(case: Case) -> str:
    return "It was sent from this site" if case.results.is_own else ""


def _allowed(case: Case) -> str:
    found = case.listing.decision
    return _on_a_list(found) if found and found.allowed else ""


def _denied(case: Case) -> str:
    found = case.listing.decision
    return _on_a_list(found) if found and not found.allowed else ""


def _passed_by_rule(case: Case) -> str:
    name = case.rules.get("pass")
    return f'The site\'s rule "{name}" lets it pass' if name else ""


def _flagged_by_rule(case: Case) -> str:
    name = case.rules.get("flag")
    return f'The site\'s rule "{name}" flags it' if name else ""


def _forges_own_domain(case: Case) -> str:
    holds = case.results["own-domain"].word == "fail" and not _is_excused(case)
    return "It claims to be from this site, but came from outside with no proof" if holds else ""


def _fails_dmarc(case: Case) -> str:
    holds = case.flags_dmarc and case.results.is_disowned and not _is_excused(case)
    return "The sender's domain says that it did not send this (DMARC)" if holds else ""


def _from_a_correspondent(case: Case) -> str:
    holds = case.sender.is_correspondent and case.results.is_authenticated and not case.is_junked
    return "You wrote to this sender" if holds else ""


def _replies_to_the_user(case: Case) -> str:
    """The Message-ID stands in for proof, unless the checks speak against From: lists publish such IDs."""
    holds = case.sender.is_reply and not (case.results.speak_against_from or case.is_junked)
    return "It answers a message that you sent to this sender" if holds else ""


PASS, FLAG = False, True
STEPS = (
    Step("own-mail", PASS, _own_mail),
    Step("allow", PASS, _allowed),
    Step("deny", FLAG, _denied),
    Step("rule", PASS, _passed_by_rule),
    Step("rule", FLAG, _flagged_by_rule),
    Step("own-domain", FLAG, _forges_own_domain),
    Step("dmarc", FLAG, _fails_dmarc),
    Step("correspondent", PASS, _from_a_correspondent),
    Step("reply", PASS, _replies_to_the_user),
)


def decide(case: Case) -> tuple[Step, str] | None:
    """The step that decides, and its reason. None leaves the message to the classifier."""
    for step in STEPS:
        if reason := step.reason(case):
            return step, reason
    return None


def why_ignored(case: Case) -> str:
    """A sentence on the allow entry that did not count, if there is one."""
    if not case.listing.ignored:
        return ""
    words = {name: case.results[name].word or "not checked" for name in ("dkim", "spf")}
    for name, word in words.items():
        if word == "pass":
            words[name] = f"pass, but for {case.results[name].domain}"
    return (
        f"{_on_a_list(case.listing.ignored)}, but that was ignored: nothing proves who sent this message "
        f"(DKIM: {words['dkim']}; SPF: {words['spf']})"
    )


def _is_excused(case: Case) -> bool:
    """A relay, list or forwarder may have broken the proof on the way."""
    return case.results.is_indirect or case.sender.trusts_carrier


def _on_a_list(found: ListDecision) -> str:
    owner = "your" if found.owner else "the site's"
    return f"{found.entry} is on {owner} {'allow' if found.allowed else 'deny'} list"
