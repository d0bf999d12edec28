"""The manual's examples run, its links lead somewhere, and its reference is complete.

The Python blocks of a page run in order, in one namespace, in an empty folder. A comment on the
line before a block changes that:

``<!-- not run: reason -->``
    The block is only compiled.
``<!-- data: name.csv -->``
    That public data set is put in the folder. Without it, the rest of the page is skipped.
"""

import re
import shutil
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import polarhazard as ph
from polarhazard import limits

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:^<!-- (not run|data): ([^\n]+) -->\n+)?^```python\n(.*?)^```", re.M | re.S)


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"^```.*?^```", "", text(page), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield tmp_path
    pyplot.close("all")


@pytest.mark.parametrize("page", [page.name for page in PAGES if BLOCK.search(text(page))])
def test_examples_run(page, empty_folder, request):
    path = next(path for path in PAGES if path.name == page)
    source, namespace = text(path), {"__name__": "__main__"}
    for block in BLOCK.finditer(source):
        marker, argument, body = block.groups()
        # The padding gives tracebacks the page's line numbers.
        code = compile("\n" * source.count("\n", 0, block.start(3)) + body, path, "exec")
        if marker == "data":
            shutil.copy(request.getfixturevalue("data_folder") / "raw" / argument, empty_folder)
        if marker != "not run":
            exec(code, namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", text("README.md")))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_reference_has_exactly_the_public_names():
    public = {f"ph.{name}" for name in ph.__all__} - {"ph.metrics"}
    for module in ("metrics", "plot", "sklearn"):
        public |= {f"ph.{module}.{name}" for name in getattr(ph, module).__all__}
    assert set(re.findall(r"`(ph\.[\w.]+)", text("docs/api.md"))) == public


def test_the_reference_has_every_method_of_a_model():
    methods = {name for name in vars(ph.Model) if not name.startswith("_")} - {"replicated"}
    assert set(re.findall(r"`model\.(\w+)", text("docs/api.md"))) == methods | {"members"}


def test_the_page_of_limits_has_their_values():
    stated = re.findall(r"^\| `([A-Z_]+)` \| ([\d,]+) ", text("docs/limits.md"), re.M)
    actual = {name: f"{value:,}" for name, value in vars(limits).items() if name.isupper()}
    assert dict(stated) == actual
