"""The default method, and its one learning rule.

Bayes' rule gives the chance that a label is right: the model's odds, times how much likelier the user's act
is for that label. The lesson then weighs the model's error, times how sure that chance is. The rule is
applied twice: in the user's view for their own model, and in the site's view for everybody's.
"""

from milterd.classifier.calibration import score_bin
from milterd.classifier.formula import Formula, KnownCounts, Raw
from milterd.classifier.interface import Classifier, Score
from milterd.classifier.lesson import EVEN, UNIT, Lesson, Origin, Standing
from milterd.classifier.models import PersonalModel, SiteModel
from milterd.classifier.near_copies import choose_focus
from milterd.classifier.vocabulary import Features, Label, Mark, probability

_Views = tuple[Raw, Raw]  # the site's and the user's


class WeightedBayes(Classifier):
    name = "default"
    weighs_errors = True

    def __init__(self, formula: Formula) -> None:
        self._formula, self._params = formula, formula.params

    def look_up(self, site: SiteModel, features: Features) -> KnownCounts:
        return self._formula.look_up(site, features)

    def score(
        self, site: SiteModel, own: PersonalModel | None, features: Features, found: KnownCounts
    ) -> Score:
        return self._formula.score(site, own, features, found)

    def judge(
        self,
        site: SiteModel,
        own: PersonalModel | None,
        draft: Lesson,
        features: Features,
        found: KnownCounts,
    ) -> Lesson:
        views = self._views(site, own, features, found)
        if draft.is_observation:
            draft = draft.believed(self._formula.log_odds(site, views[1]) + self._evidence(site, draft))
            if own and own.near_copies.match(features, self._params):
                draft = draft._replace(
                    belief=EVEN
                )  # their correction has said it all, for them and for others
        return self._weighed(site, self._credited(site, draft, views[0]), features, found, views)

    def weigh(
        self,
        site: SiteModel,
        own: PersonalModel | None,
        lesson: Lesson,
        features: Features,
        found: KnownCounts,
    ) -> Lesson:
        views = self._views(site, own, features, found)
        lesson = lesson if lesson.mailbox else self._credited(site, lesson, views[0])
        return self._weighed(site, lesson, features, found, views)

    def mark_worth(self, site: SiteModel, mark: Mark) -> float:
        return site.calibration(self._params).slope * self._formula.mark(site, mark)

    def lacks(self, site: SiteModel) -> list[Label]:
        needed = [Label.HAM] if self._formula.starter else [Label.SPAM, Label.HAM]
        return [label for label in needed if not site.messages[label]]

    def _views(
        self, site: SiteModel, own: PersonalModel | None, features: Features, found: KnownCounts
    ) -> _Views:
        everyones = self._formula.raw(site, None, features, found)
        return everyones, self._formula.raw(site, own, features, found) if own else everyones

    def _evidence(self, site: SiteModel, lesson: Lesson) -> float:
        return site.habits[lesson.mailbox].evidence(lesson, self._params)

    def _credited(self, site: SiteModel, lesson: Lesson, view: Raw) -> Lesson:
        """With the chance that its label is right for everybody. No act outweighs the user's record."""
        sign, opinion = lesson.label.sign, self._formula.log_odds(site, view)
        support = site.habits[lesson.mailbox].reliability(lesson.label, self._params)
        if lesson.behaviour is not None:
            support = min(support, sign * self._evidence(site, lesson))
            opinion *= self._formula.acquaintance_with_spam(site) if lesson.label else 1
        credence = probability(sign * opinion + support)
        return lesson._replace(credence=round(UNIT * credence))

    def _weighed(
        self, site: SiteModel, lesson: Lesson, features: Features, found: KnownCounts, views: _Views
    ) -> Lesson:
        params, label = self._params, lesson.label
        own = self._weight(site, lesson, views[1], lesson.belief)
        shared = self._weight(site, lesson, views[0], lesson.credence)
        fairness, focus = site.habits[lesson.mailbox].fairness(params), b""
        if not lesson.mailbox:
            own, shared, fairness = 0, own * max(lesson.credence / UNIT, params.least_credence), 1
        elif lesson.behaviour is not None:  # once a user's own model has learned it, their word adds no more
            shared = min(shared, own)
        if lesson.mailbox and lesson.origin is Origin.CORRECTION:
            shared = min(shared, self._one_step(site, label, found, views[0]))
            seen, messages = found.seen(label.other), site.messages[label.other]
            focus = lesson.focus or choose_focus(features, seen, messages, params)
        elif lesson.standing is Standing.TAUGHT:
            fairness = 0
        trust = self._formula.trust(site)
        calibrates = trust and fairness == 1 and min(lesson.credence, lesson.belief) > EVEN
        return lesson._replace(
            site_weight=round(fairness * shared),
            personal_weight=round(own),
            focus=focus,
            score_bin=score_bin(trust * views[1].total) if calibrates else None,
        )

    def _weight(self, site: SiteModel, lesson: Lesson, view: Raw, chance: int) -> float:
        params, sign = self._params, lesson.label.sign
        # Spam is learned until all of it is spam, and good mail until its core is good too.
        margin = params.spam_margin if lesson.label and lesson.behaviour is not None else 0
        error = probability(margin - view.whole if lesson.label else view.total)
        if error < params.least_error:
            return 0
        most = params.most_correction_weight if lesson.origin is Origin.CORRECTION else params.most_weight
        weight = min(error, most) * max(2 * chance - UNIT, 0)
        if lesson.origin is Origin.CORRECTION:  # it also lands on common words, until good mail answers it
            weight *= self._formula.experience(site)
        if lesson.is_observation:  # an act that says nothing would only repeat the model's own guess
            weight *= min(max(sign * self._evidence(site, lesson) / params.telling_behaviour, 0), 1)
        return weight

    def _one_step(self, site: SiteModel, label: Label, found: KnownCounts, view: Raw) -> int:
        """The most weight that one user's correction has for the others. Several users' steps add up."""
        params = self._params
        gap = params.agreed_log_odds - label.sign * self._formula.log_odds(site, view)
        steepness = site.calibration(params).slope * self._formula.steepness(site, label, found)
        return int(params.correction_step * max(gap, 0) / steepness) if steepness else 0
