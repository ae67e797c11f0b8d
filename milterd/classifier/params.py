"""Every constant of the score and of the learning rule. docs/classifier.md shows where each one stands."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from milterd.classifier.lesson import Behaviour
from milterd.classifier.vocabulary import Field, Pair


@dataclass(frozen=True, kw_only=True)
class Params:
    """A "raw" score is one before calibration."""

    # The score

    #: The weight that is added to every feature's counts, so that one lesson proves little.
    smoothing: float = 0.3
    #: More of it for a feature that every message has. Then a site with no spam yet learns what is
    #: special about its good mail, and not that all mail is good.
    common_smoothing: float = 3.0
    #: How much the classes' shares of all weight count, and the plain counts, and a rule or a check.
    prior_share: float = 0.5
    plain_share: float = 0.05
    mark_share: float = 0.3
    #: A feature's emphasis is the root of this plus the square of its leaning to one class.
    base_emphasis: float = 2.0
    #: With `tfidf`, a feature's emphasis grows by this for each e-fold of its repeats in the message.
    repeat_gain: float = 0.2
    #: Each field's say, where it is not 1.
    field_shares: Mapping[Field, float] = field(default_factory=lambda: {Field.LINKS: 0.25})
    #: However many unknown features a field has, they thin out the known ones as this many would.
    most_unknown: int = 300
    #: The raw score from which a message's core counts in full, and what it loses for each 1 below that.
    core_counts_from: float = 1.0
    core_discount: float = 3.0
    #: What it loses on a new site. With this many lessons of the scarcer class, half of that is left.
    young_core_discount: float = 2.0
    lessons_to_trust_core: int = 50
    #: Where reply or list headers speak for a message, the core leaves out this share of the marks that do.
    forgeable_marks: float = 0.6
    #: With this many lessons of the scarcer class, a score counts half.
    lessons_for_half_trust: int = 3

    # The starter

    #: Its weight where it takes a message for good mail. A site may never have seen a receipt, and it has.
    starter_for_ham: float = 1.1
    #: Its weight where it takes a message for spam, and what is added until the site has both classes.
    starter_for_spam: float = 0.6
    young_starter_for_spam: float = 3.0
    #: On a text with fewer features, that counts for less: "Hello, are you there?" is good mail too.
    features_to_accuse: int = 80
    #: It takes a field to have at least this many, so that a subject of one word has not the say of a text.
    least_starter_features: int = 16
    #: With this many lessons of the scarcer class, half of that addition is left.
    lessons_to_grow_up: int = 20
    #: With this many good messages of the site's own, it counts half. So does a correction, on other mail.
    ham_for_half_experience: int = 50

    # Calibration

    #: The line before there are lessons, and how many lessons' worth its slope and intercept hold to it.
    slope: float = 2.0
    slope_pull: float = 10.0
    intercept_pull: float = 300.0
    #: A label that is less likely than this is taken for a slip, and hardly bends the line.
    slip: float = 0.003

    # The learning rule

    #: A lesson weighs its error, but no more than this. Below the least, it weighs nothing.
    most_weight: float = 0.4
    most_correction_weight: float = 1.0
    least_error: float = 0.02
    #: Spam in a mailbox is an error until its raw score is this far past even odds. Spam that nobody moved
    #: is always learned as good mail now and then, and this makes up for it.
    spam_margin: float = 1.2
    #: What a user did counts in full from this log-likelihood ratio on.
    telling_behaviour: float = 0.7
    #: How a user is expected to treat ham and spam until their own habits show, and for how many messages.
    habits: Mapping[Behaviour, Pair] = field(
        default_factory=lambda: {
            Behaviour.ANSWERED: (0.06, 0.001),
            Behaviour.READ: (0.5, 0.11),
            Behaviour.UNREAD: (0.14, 0.15),
            Behaviour.READ_AND_DELETED: (0.15, 0.06),
            Behaviour.DELETED_UNREAD: (0.14, 0.18),
            Behaviour.JUNKED: (0.01, 0.5),
            Behaviour.LEFT_IN_JUNK: (0.5, 0.995),
            Behaviour.RESCUED: (0.5, 0.005),
        }
    )
    habit_messages: int = 20
    #: Mail that is in a good folder at first sight has been kept, which says this much more for it.
    kept_evidence: float = 3.0
    #: A user's record starts as if this many of their labels were doubted, and this many believed.
    first_record: Pair = (0.02, 10)
    #: Without the starter, the site's doubt of a user's spam counts half when it has this much spam.
    spam_for_half_doubt: int = 50
    #: Others learn from a user in full while the log-odds of their record are at least this.
    fair_record: float = 0.5
    #: An administrator's label counts for at least this share, whatever the score says.
    least_credence: float = 0.1
    #: For other users, one user's correction takes a message this share of the way to these log-odds.
    correction_step: float = 0.35
    agreed_log_odds: float = 5.0

    # Near copies of a correction

    #: They get these log-odds, or surer ones.
    corrected_log_odds: float = 7.0
    #: A text is set apart by features that at most this share of the other class has, if it has this many.
    rare_share: float = 0.002
    least_focus: int = 16
    #: A message that repeats the first share of those is no copy, and one that repeats the second is.
    likeness: Pair = (0.35, 0.55)
    #: The same for the whole text, where the sender is the same. Their signature is in all their mail.
    whole_likeness: Pair = (0.65, 0.75)
    #: Any long message repeats most of a very short one, so a copy is at most this many times as long.
    most_growth: int = 3
