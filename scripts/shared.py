"""The benchmark scenarios, scores and data sets, which live outside the repository.

POLARHAZARD_SHARED names their folder. By default it is ``shared``, beside the checkout.
"""

import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

FOLDER = Path(os.environ.get("POLARHAZARD_SHARED", Path(__file__).resolve().parents[2] / "shared"))


def locate(name: str) -> Path:
    """The path of an outside file or folder. Ends the script if it is absent."""
    path = FOLDER / name
    if not path.exists():
        sys.exit(
            f"This script needs {path}, which does not exist. Set POLARHAZARD_SHARED to the "
            "folder that holds scenarios.py, brier.py and data/."
        )
    return path


def _load(name: str) -> ModuleType:
    # The prefix keeps the outside scenarios.py apart from the one beside this file.
    spec = importlib.util.spec_from_file_location(f"shared_{name}", locate(f"{name}.py"))
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


scenarios = _load("scenarios")
brier = _load("brier")
DATA = locate("data")
