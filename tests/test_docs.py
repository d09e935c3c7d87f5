"""The manual's code runs, its links lead somewhere, and its API page is complete."""

import re

import pytest
from conftest import ROOT

import jaxsnn as snn

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", PAGES[page].read_text(encoding="utf-8"), re.M | re.S))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)])
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    exec(compile(code_of(page), page, "exec"), names)
    assert names["snn"] is snn


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text(encoding="utf-8")):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_api_page_lists_every_public_name():
    text = PAGES["api.md"].read_text(encoding="utf-8")
    names = [*snn.__all__, *snn.data.__all__, *snn.models.__all__, *snn.train.__all__]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []
