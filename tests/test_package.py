import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

import arraymetrics as am
import arraymetrics.io
from tests.selection import find_always_skipped, find_unselected

ROOT = Path(__file__).parents[1]
PUBLIC_MODULES = {
    "arraymetrics",
    "arraymetrics.cli",
    "arraymetrics.coco",
    "arraymetrics.cocoeval",
    "arraymetrics.compat",
    "arraymetrics.io",
    "arraymetrics.jax",
    "arraymetrics.numpy",
    "arraymetrics.report",
    "arraymetrics.report.text",
    "arraymetrics.torch",
    "arraymetrics.torch.functional",
}
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("arraymetrics/**/*.py")
}


def run_python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True)


def find_imported_modules(path):
    """Return the package's modules that `path` imports, also in functions and for type checking."""
    package = ".".join(path.parent.relative_to(ROOT).parts)
    modules = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            full_names = (f"{parent}.{alias.name}" for alias in node.names)
            modules.update(name if name in MODULE_PATHS else parent for name in full_names)
    return modules & MODULE_PATHS.keys()


def test_there_is_no_import_cycle():
    graph = {module: find_imported_modules(path) for module, path in MODULE_PATHS.items()}
    graphlib.TopologicalSorter(graph).prepare()  # raises a CycleError that lists the modules


def test_all_other_modules_are_private():
    assert {module for module in MODULE_PATHS if "._" not in module} == PUBLIC_MODULES


def test_importing_the_package_imports_no_extra():
    extras = ("torch", "jax", "matplotlib", "msgspec", "pycocotools", "regex", "tqdm")
    code = f"import sys; from arraymetrics import *; print(*sys.modules.keys() & {extras})"
    assert run_python("-c", code).strip() == ""


@pytest.mark.parametrize(
    ("module", "unused_modules"),
    [
        ("arraymetrics", ["numpy", "arraymetrics._instances", "arraymetrics._metrics"]),
        ("arraymetrics.cli._text", ["arraymetrics._instances", "arraymetrics.report._detection"]),
        ("arraymetrics.cli._icdar", ["arraymetrics._metrics.average_precision"]),
        ("arraymetrics.cli._semantic", ["arraymetrics._instances.geometry"]),
        ("arraymetrics.cli._panoptic", ["arraymetrics._instances.geometry"]),
        ("arraymetrics.cli._coco", ["arraymetrics._metrics.text", "arraymetrics.report._html"]),
    ],
)
def test_an_entry_point_imports_no_code_of_other_metrics(module, unused_modules):
    imported_modules = run_python("-c", f"import sys, {module}; print(*sys.modules)").split()
    assert module in imported_modules
    assert not set(unused_modules).intersection(imported_modules)


@pytest.mark.parametrize("package", [am, am.io], ids=lambda package: package.__name__)
def test_every_export_resolves_and_an_unknown_name_raises(package):
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
    with pytest.raises(AttributeError, match=f"'{package.__name__}' has no attribute 'unknown'"):
        _ = package.unknown


def test_every_export_of_the_report_package_resolves():
    assert all(hasattr(am.report, name) for name in am.report.__all__)
    assert set(am.report.__all__) <= set(dir(am.report))


def test_the_report_package_is_imported_on_attribute_access():
    code = "import arraymetrics; print(arraymetrics.report.Point.__name__)"
    assert run_python("-c", code).strip() == "Point"


def test_the_readme_shows_the_output_of_the_example():
    output = run_python(ROOT / "docs/examples/quickstart.py")
    assert f"```text\n{output}```" in (ROOT / "README.md").read_text("utf-8")


def test_the_version_is_a_release_number():
    assert re.fullmatch(r"\d+\.\d+\.\d+", am.__version__)


def test_the_audit_finds_unselected_and_skipped_tests():
    first, second, third = collected = [f"a.py::test_{index}" for index in range(3)]
    records = [
        {"collected": collected, "selected": [first], "skip_reasons": {first: "no data"}},
        {"collected": collected, "selected": [first, second], "skip_reasons": {second: "no data"}},
    ]
    assert find_unselected(records, ["a.py", "b.py"]) == [third, "b.py"]
    assert find_always_skipped(records) == {second: "no data"}
