"""The manual's code runs, its links lead somewhere, its API page is complete, and so are the docstrings."""

import dataclasses
import doctest
import importlib
import inspect
import re

import jax
import numpy as np
import pytest
from conftest import ROOT

import jaxsnn as snn

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
PUBLIC = {
    f"{package.__name__.replace('jaxsnn', 'snn')}.{name}": getattr(package, name)
    for package in (snn, snn.analysis, snn.chips, snn.data, snn.models, snn.train)
    for name in package.__all__
}
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("jaxsnn/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
NEED_AN_EXAMPLE = """
    Network Dense Sparse Neuron Projection Events Fixed simulate step compare certify find_bits evaluate sweep quantize
    steps_in analysis.rates train.Objective train.Trainer train.fit
""".split()  # noqa: SIM905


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
    names = [name.split(".")[-1] for name in PUBLIC]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []


def gaps_in_docstring(name, item):
    """What is missing of a summary, each argument under Args or Attributes, a function's Returns, and an example."""
    text = inspect.cleandoc(item.__doc__ or "")
    gaps = [] if text and not text.startswith(f"{item.__name__}(") else ["a summary"]
    if inspect.ismodule(item):
        return gaps
    sections = dict(re.findall(r"^(\w+):\n((?:    .*\n?|\n)+)", text, re.M))
    entries = re.findall(r"^    ([\w*, ]+): ", sections.get("Args", "") + sections.get("Attributes", ""), re.M)
    described = re.findall(r"\w+", " ".join(entries))
    signature = inspect.signature(item)
    inherited = ("parent", "name") if dataclasses.is_dataclass(item) and "flax" in str(item.__mro__) else ()
    gaps += [arg for arg in signature.parameters if arg not in (*described, *inherited) and not arg.startswith("_")]
    if not inspect.isclass(item) and signature.return_annotation is not None and "Returns" not in sections:
        gaps.append("Returns")
    if name.removeprefix("snn.") in NEED_AN_EXAMPLE and ">>> " not in sections.get("Example", ""):
        gaps.append("Example")
    return gaps


def test_every_public_name_has_a_full_docstring():
    gaps = {name: gaps_in_docstring(name, item) for name, item in PUBLIC.items()}
    assert {name: lacks for name, lacks in gaps.items() if lacks} == {}


@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_the_examples_in_docstrings_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # An example sees these three names, and not those of its own module.
    results = doctest.testmod(importlib.import_module(module), globs={"snn": snn, "np": np, "jax": jax})
    assert results.attempted and not results.failed
