"""The manual's code runs, and the shipped example is what its script makes."""

import inspect
import re
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

import ikl

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_code_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks(page):
        for extra, needs in [("torch", "torch|DiscrepancyVAE"), ("dask", "dask")]:
            if re.search(needs, block):
                pytest.importorskip(extra)
        exec(compile(block, str(page), "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("name", ikl.__all__)
def test_every_public_name_has_an_example_and_is_listed(name):
    assert ">>>" in inspect.getdoc(getattr(ikl, name))
    assert re.search(rf"`(ikl\.)?{name}\b", (ROOT / "docs/api.md").read_text(encoding="utf-8"))


def test_the_example_is_what_its_script_makes(tmp_path):
    runpy.run_path(str(ROOT / "examples/make_example.py"))["main"](tmp_path)
    made = sorted(tmp_path.rglob("*.csv"))
    assert len(made) == 6
    for path in made:
        pd.testing.assert_frame_equal(
            pd.read_csv(path), pd.read_csv(ROOT / "examples" / path.relative_to(tmp_path))
        )
