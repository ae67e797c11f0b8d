"""The source is easy to find one's way in."""

import ast
from collections import defaultdict
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "milterd"
MODULES = {str(path.relative_to(PACKAGE)): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}


def is_re_export(statement):
    match statement:
        case ast.Expr(value=ast.Constant()) | ast.ImportFrom() | ast.Assign(targets=[ast.Name(id="__all__")]):
            return True
    return False


def test_the_root_of_a_package_only_re_exports():
    roots = {name: module for name, module in MODULES.items() if name.endswith("__init__.py")}
    assert roots
    assert [name for name, module in roots.items() if not all(map(is_re_export, module.body))] == []


def test_a_search_for_a_class_finds_one_class():
    places = defaultdict(list)
    for name, module in MODULES.items():
        for statement in module.body:
            if isinstance(statement, ast.ClassDef) and not statement.name.startswith("_"):
                places[statement.name].append(name)
    assert places
    assert {name: files for name, files in places.items() if len(files) > 1} == {}


def test_every_module_says_what_it_is_for():
    assert [name for name, module in MODULES.items() if not ast.get_docstring(module)] == []
