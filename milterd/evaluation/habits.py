"""What a simulated user does with each message. The shares are assumed, not measured."""

import random
from typing import NamedTuple

from milterd.classifier import Label
from milterd.filter import Behaviour


class SimulatedUser(NamedTuple):
    junks: float  # the share of missed spam that they move to Junk
    rescues: float  # the share of flagged ham that they move out


HABITS = {
    "diligent": SimulatedUser(1, 1),
    "typical": SimulatedUser(0.5, 0.7),
    "lazy": SimulatedUser(0.1, 0.3),
}

# What becomes of mail in the inbox that is not corrected. A little good mail is junked by mistake.
_OTHERWISE: dict[Label, dict[Behaviour, float]] = {
    Label.SPAM: {
        Behaviour.DELETED_UNREAD: 40,
        Behaviour.UNREAD: 30,
        Behaviour.READ: 15,
        Behaviour.READ_AND_DELETED: 15,
    },
    Label.HAM: {
        Behaviour.READ: 55,
        Behaviour.UNREAD: 15,
        Behaviour.READ_AND_DELETED: 12,
        Behaviour.ANSWERED: 10,
        Behaviour.DELETED_UNREAD: 7.8,
        Behaviour.JUNKED: 0.2,
    },
}


def behaviour(habits: SimulatedUser, label: Label, flagged: bool, position: int) -> Behaviour:
    """Drawn by the message's position, so that two configurations meet the same user."""
    chance, shares = random.Random(position), _OTHERWISE[label]
    roll, [otherwise] = chance.random(), chance.choices(list(shares), list(shares.values()))
    if flagged:
        return Behaviour.RESCUED if label is Label.HAM and roll < habits.rescues else Behaviour.LEFT_IN_JUNK
    return Behaviour.JUNKED if label is Label.SPAM and roll < habits.junks else otherwise
