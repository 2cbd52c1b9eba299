"""The versions of the reference evaluators, which only the table in the manual records."""

import importlib.metadata
import re
from pathlib import Path

MANUAL_DIRECTORY = Path(__file__).parents[1] / "docs"


def read_reference_versions():
    """Return the version of each reference by its name on PyPI."""
    text = (MANUAL_DIRECTORY / "differences.md").read_text("utf-8")
    section = text.partition("## Reference versions")[2].partition("\n## ")[0]
    return dict(re.findall(r"^\| ([\w-]+) \| (\d[\d.]*) \|", section, re.MULTILINE))


def check_installed_version(package):
    """Raise unless `package` is installed in the version that the manual names."""
    installed, expected = importlib.metadata.version(package), read_reference_versions()[package]
    if installed != expected:
        raise RuntimeError(
            f"{package} {installed} is installed, but docs/differences.md names {expected}."
        )


def list_other_versions():
    """Describe each installed reference whose version is not the one in the manual."""
    installed = {
        package.name.lower(): package.version for package in importlib.metadata.distributions()
    }
    return [
        f"{name} {installed[name]} is installed; docs/differences.md names {version}."
        for name, version in read_reference_versions().items()
        if installed.get(name, version) != version
    ]


if __name__ == "__main__":
    print("\n".join(list_other_versions()) or "The installed references are those in the manual.")
