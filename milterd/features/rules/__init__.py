"""Rules: named features that an administrator writes in TOML. They carry no score; Bayes learns their worth.

`files` reads what `language` defines, `graph` resolves the references between rules, and `ruleset` matches
them all at once.
"""

from milterd.config.rules import RuleSettings
from milterd.features.rules.files import read_definitions, rule_files_state
from milterd.features.rules.graph import Rule
from milterd.features.rules.ruleset import RuleSet

__all__ = ["Rule", "RuleSet", "load_rules", "rule_files_state"]


def load_rules(settings: RuleSettings) -> RuleSet:
    """The bundled rules with the site's on top. A mistake in any file raises ConfigError."""
    return RuleSet(read_definitions(settings))
