"""The examples in the docs and the docstrings run, links and paths lead somewhere, and the site is whole."""

import doctest
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gpuclust

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CONTRIBUTOR_PAGES = sorted((ROOT / "docs/contributing").glob("*.md"))
SOURCES = ("bench", "gpuclust", "kernels", "tests")


def examples(page):
    """A block marked `py` is a fragment of the package's own source, and cannot run alone."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    script = tmp_path / "examples.py"
    script.write_text("\n".join(examples(page)), "utf-8")
    runpy.run_path(str(script))


@pytest.mark.parametrize("name", gpuclust.__all__)
def test_docstring_examples(name):
    public = getattr(gpuclust, name)
    names = vars(sys.modules[getattr(public, "__module__", public.__name__)])
    assert public.__doc__
    for test in doctest.DocTestFinder().find(public, name, globs=dict(names)):
        assert doctest.DocTestRunner().run(test).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", CONTRIBUTOR_PAGES, ids=lambda page: page.name)
def test_the_paths_that_a_page_names_exist(page):
    """A path may leave out the folders that lead to it."""
    files = [f"/{path.relative_to(ROOT).as_posix()}" for folder in SOURCES for path in (ROOT / folder).rglob("*.*")]
    named = re.findall(r"`((?:\w+/)+(?:\w+\.\w+)?)`", page.read_text("utf-8"))
    assert named
    assert [path for path in named if not any(f"/{path}" in file for file in files)] == []


def test_the_names_that_contributor_pages_give_exist():
    files = [path for folder in SOURCES for pattern in ("*.py", "*.cu*") for path in (ROOT / folder).rglob(pattern)]
    words = {word for path in files for word in re.findall(r"\w+", f"{path.name} {path.read_text('utf-8')}")}
    text = "".join(page.read_text("utf-8") for page in CONTRIBUTOR_PAGES)
    named = {word for name in re.findall(r"`@?([\w.]+)`", text) for word in name.split(".")}
    assert named
    assert named - words == set()


def test_the_site_lists_every_page():
    listed = re.findall(r"\S+\.md$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.MULTILINE)
    assert {ROOT / "docs" / name for name in listed} == set(PAGES[1:])


def test_the_reference_shows_every_public_name(tmp_path):
    pytest.importorskip("zensical")
    for folder in "docs", "gpuclust":
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=tmp_path, check=True)

    html = "".join(page.read_text("utf-8") for page in (tmp_path / "build/docs/reference").glob("*.html"))
    public = [f"{module.__name__}.{name}" for module in (gpuclust, gpuclust.plot) for name in module.__all__]
    assert [name for name in [*public, "gpuclust.KMeans.predict"] if f'id="{name}"' not in html] == []
    assert "<blockquote>" not in html  # What Markdown makes of an example that is not marked as code.
