"""The package, installed outside the checkout, runs the demo."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
# The dependencies and the build backend are those of the tests' own environment.
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def run(*command, cwd, **variables):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(*PIP, "wheel", *OFFLINE, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the files as they are now, committed or not."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    source = folder / "source"
    shutil.copytree(ROOT / "polarhazard", source / "polarhazard")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    settings = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Source"]):
        run("git", *settings, *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_an_installed_copy_fits_and_predicts(requirement, tmp_path):
    site = tmp_path / "site"
    run(*PIP, "install", *OFFLINE, "--target", site, requirement(tmp_path), cwd=tmp_path)
    assert (site / "polarhazard" / "py.typed").is_file()

    def python(*arguments):
        return run(sys.executable, *arguments, cwd=tmp_path, PYTHONPATH=str(site))

    where = python("-c", "import polarhazard; print(polarhazard.__file__)")
    assert Path(where.strip()).is_relative_to(site)
    report = python(ROOT / "scripts" / "demo.py", "--individuals", "5000")
    ours, cox = (float(line.split()[-1].rstrip("%")) for line in report.splitlines()[-2:])
    assert ours < 15 < cox
