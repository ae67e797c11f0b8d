"""The manual is checked against the code."""

import os
import re
import runpy
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from milterd.cli import milterd
from milterd.config import load_config
from milterd.message import limits

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# Some tables need this one beside them.
IMAP = '[imap]\nuser_passwords_file = "passwords"\n'


def commands(group=milterd, path="milterd"):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def test_the_configuration_page_is_the_one_that_the_settings_give():
    page = runpy.run_path(str(ROOT / "docs/make_configuration.py"))["page"]()
    assert (ROOT / "docs/configuration.md").read_text() == page, "run: python docs/make_configuration.py"


@pytest.mark.parametrize(
    ("name", "command"), list(commands()), ids=lambda value: value if isinstance(value, str) else ""
)
def test_every_command_and_option_is_in_the_reference(name, command):
    (row,) = re.findall(rf"(?m)^\| `{name}\b.*", (ROOT / "docs/commands.md").read_text())
    options = [max(param.opts, key=len) for param in command.params if isinstance(param, click.Option)]
    assert [option for option in options if option not in row] == []
    assert "Example" in command.help


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_page_and_heading(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        is_page = target.suffix == ".md" and target.is_file()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if is_page else []
        anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
        if not target.exists() or (anchor and anchor not in anchors):
            broken.append(f"{path}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_of_settings_or_rules_is_accepted(page, tmp_path):
    file = tmp_path / "example.toml"
    for example in re.findall(r"(?s)```toml\n(.*?)```", page.read_text()):
        if "[[rule]]" in example:
            file.write_text(example)
            checked = CliRunner().invoke(milterd, ["--config", os.devnull, "rules", "check", str(file)])
            assert checked.exit_code == 0, checked.output
        else:
            file.write_text(example if "[imap]" in example else example + IMAP)
            load_config(file)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_limits_page_states_the_readers_limits():
    page = (ROOT / "docs/limits.md").read_text()
    for stated in (
        f"| parts | {limits.PARTS:,} ",
        f"| headers | {limits.HEADERS:,}, in {limits.HEADER_BYTES >> 10} KiB",
        f"| text | {limits.SOURCE_BYTES >> 20} MiB before decoding, "
        f"and {limits.TEXT_CHARACTERS:,} characters",
        f"| HTML tags | {limits.TAGS:,} ",
        f"| links | {limits.LINKS:,} ",
    ):
        assert stated in page
