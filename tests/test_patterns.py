"""Before 3.11.5, as on Debian 12, `(?:ab)*+` keeps the "a" of a repeat that fails. `(?>ab)*+` does not."""

import importlib
import pkgutil
import re
from re import _constants, _parser

import milterd
from milterd.message.headers import _fields_named


def repeats_a_plain_group_possessively(node):
    if not isinstance(node, list | tuple | _parser.SubPattern):
        return False
    if isinstance(node, tuple) and node[0] is _constants.POSSESSIVE_REPEAT:
        body = node[1][2]
        if len(body) > 1 or body[0][0] in (_constants.BRANCH, _constants.SUBPATTERN):
            return True
    return any(map(repeats_a_plain_group_possessively, node))


def is_at_risk(pattern):
    return repeats_a_plain_group_possessively(_parser.parse(pattern.pattern, pattern.flags))


def test_no_pattern_depends_on_the_patch_release_of_python():
    assert is_at_risk(re.compile("x(y|(?:ab)*+)"))
    names = [found.name for found in pkgutil.walk_packages(milterd.__path__, "milterd.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    patterns = [
        value for module in modules for value in vars(module).values() if isinstance(value, re.Pattern)
    ]
    assert len(patterns) > 40
    assert [pattern for pattern in (*patterns, _fields_named(frozenset("a"))) if is_at_risk(pattern)] == []
