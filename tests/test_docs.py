"""The manual lists every public name, and its navigation lists every page."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("package", ["arraymetrics", "arraymetrics.io", "arraymetrics.numpy"])
def test_the_api_reference_lists_every_public_name(package):
    documented = re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text("utf-8"))
    assert set(importlib.import_module(package).__all__) - set(documented) == set()


def test_the_navigation_lists_every_page():
    listed = re.findall(r'"([\w-]+\.md)"', (ROOT / "zensical.toml").read_text("utf-8"))
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))
