"""Rules: named features that an administrator writes in TOML. They carry no score; Bayes learns their worth.

`files` reads what `language` defines, `graph` resolves the references between rules, and `ruleset` matches
them all at once.
"""

from milterd.features.rules.files import rule_files_state
from milterd.features.rules.graph import Rule
from milterd.features.rules.ruleset import RuleSet, load_rules

__all__ = ["Rule", "RuleSet", "load_rules", "rule_files_state"]
