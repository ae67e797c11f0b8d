"""A wheel and a git URL install outside the checkout, and bring all that they need.

So that no network is used, the build tools and the dependencies are those of the running environment.
"""

import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from milterd.config.rules import RuleSettings
from milterd.features.rules import load_rules

CHECKOUT = Path(__file__).parents[1]
PIP = ["-m", "pip", "--isolated", "--disable-pip-version-check", "--no-cache-dir"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]


def run(*command, cwd):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))
    }
    done = subprocess.run(
        command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def repository(folder):
    """The work tree as it is now, committed: what git ignores is left out, as it is from a clone."""
    folder.mkdir()
    for name in ("milterd", "rules", "systemd"):
        shutil.copytree(CHECKOUT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *step, cwd=folder)
    return folder


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_with_the_bundled_rules_and_has_the_unit(tmp_path, form):
    source, prefix = repository(tmp_path / "source"), tmp_path / "venv"
    wanted = f"git+{source.as_uri()}"
    if form == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, cwd=source)  # by the sdist
        (wanted,) = tmp_path.glob("*.whl")
    venv.create(prefix, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    # A plain path: the .pth files in it, such as the one that leads to the checkout, are not followed.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    python, milterd = prefix / "bin/python", prefix / "bin/milterd"
    run(python, *PIP, "install", *OFFLINE, "--ignore-installed", "--no-compile", wanted, cwd=tmp_path)
    shutil.rmtree(source)

    assert run(python, "-c", "import milterd; print(milterd.__file__)", cwd=tmp_path).startswith(str(prefix))
    output = run(milterd, "demo", cwd=tmp_path)
    assert f"with {len(load_rules(RuleSettings()).rules)} bundled rules" in output
    assert ("rules fired: " in output, output.count("X-Spam-Flag: YES")) == (True, 2)
    assert re.fullmatch(r"milterd, version \d\S+\n", run(milterd, "--version", cwd=tmp_path))
    run(
        "env",
        f"MAIL_CONFIG={tmp_path}",
        f"CONFIG_FILE={tmp_path}/none",
        milterd,
        "--config",
        "etc/milterd.toml",
        "init",
        cwd=tmp_path,
    )
    assert f"ExecStart={python} " in (tmp_path / "etc/milterd.service").read_text()
