"""Install polarhazard into a virtual environment and run a task there. Needs Python 3.14+."""

import argparse
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# One environment per Python version, so that the task runs on the interpreter that started it.
ENVIRONMENT = ROOT / ".venv" / sysconfig.get_python_version()
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# For each task: what to install, and the arguments of each call to Python.
TASKS = {
    "demo": (".", ["scripts/demo.py"]),
    "test": (".[test]", ["-m pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile"]),
    "lint": (".[lint]", ["-m ruff check", "-m ruff format --check", "-m mypy"]),
}


def run_python(*arguments: str) -> None:
    if status := subprocess.call([PYTHON, *arguments], cwd=ROOT):
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="passed on to the task")
    arguments = parser.parse_args()
    requirement, calls = TASKS[arguments.task]

    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    print(f"Installing {requirement} into {ENVIRONMENT}", flush=True)
    run_python("-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", requirement)
    for call in calls:
        run_python(*call.split(), *arguments.options)


if __name__ == "__main__":
    main()
