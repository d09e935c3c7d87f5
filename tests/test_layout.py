"""Imports point one way."""

import ast

from conftest import ROOT

LAYERS = [
    "_util",
    "arithmetic",
    "network",
    "engine",
    "backends",
    "drivers",
    "models",
    "chips",
    "data",
    "io",
    "plots",
    "quant",
    "train",
    "cli",
]


def test_a_package_imports_only_from_those_below_it():
    """Imports within functions are left out: a result's `plot` method loads matplotlib only when it is called."""
    packages = {path.parent.name for path in ROOT.glob("jaxsnn/*/__init__.py")}
    assert packages == set(LAYERS)
    upward = [
        f"{path.relative_to(ROOT)} imports {node.module}"
        for path in ROOT.glob("jaxsnn/*/*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ImportFrom)
        for name in node.names
        if (parts := [*node.module.split("."), name.name])[0] == "jaxsnn" and parts[1] in packages
        if LAYERS.index(parts[1]) > LAYERS.index(path.parent.name)
    ]
    assert not upward
