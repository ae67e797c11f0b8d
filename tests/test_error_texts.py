"""A library's error can quote mail or a password. So code that serves must word it with `cause_of`."""

import ast
from pathlib import Path

import milterd

ROOT = Path(milterd.__file__).parent
SERVING = ("checks", "daemon", "filter", "junk", "store", "transport", "web")
# It picks out SQLite's own fixed words, and has a test for that.
EXCUSED = {"store/sqlite.py"}
TREES = {str(file.relative_to(ROOT)): ast.parse(file.read_text()) for file in ROOT.rglob("*.py")}
OUR_CLASSES = {
    node.name for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)
}


def texts_taken(tree):
    """The lines that turn a caught error, of a class that is not ours, into text."""
    for handler in ast.walk(tree):
        if not (isinstance(handler, ast.ExceptHandler) and handler.name):
            continue
        if {ast.unparse(kind) for kind in getattr(handler.type, "elts", [handler.type])} <= OUR_CLASSES:
            continue
        texts = {handler.name, f"{handler.name}.args", f"{handler.name}.__cause__"}
        excused = []
        for node in ast.walk(handler):
            match node:
                case ast.Call(ast.Attribute(attr="search"), searched):  # for words that we know
                    excused += searched
                case ast.FormattedValue(value) | ast.Call(ast.Name("str" | "repr"), [value]) if (
                    node not in excused
                ):
                    if texts & {ast.unparse(part) for part in getattr(value, "values", [value])}:
                        yield node.lineno


def test_the_scan_finds_what_it_looks_for():
    source = """try: pass
except OSError as e:
    f'{e.strerror or e}'
    repr(e)
    cause_of(e)
except StoreError as e: str(e)"""
    assert sorted(texts_taken(ast.parse(source))) == [3, 4]


def test_no_code_that_serves_takes_the_text_of_a_foreign_error():
    serving = {name: tree for name, tree in TREES.items() if name.startswith(SERVING) and name not in EXCUSED}
    assert [f"{name}:{line}" for name, tree in serving.items() for line in texts_taken(tree)] == []
