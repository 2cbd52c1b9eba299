"""A geometry's field names appear as dict keys only in the module that defines the geometry."""

import ast
import inspect
from pathlib import Path

import pytest

import arraymetrics
from arraymetrics._instances.geometry import GEOMETRIES

PACKAGE = Path(arraymetrics.__file__).parent
SOURCES = {path: ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}
# These build or read the geometries' input, so they may import the constants that name its fields.
ADAPTERS = [
    *(PACKAGE / path for path in ("io", "compat", "_metrics/spotting")),
    *(PACKAGE / path for path in ("torch/_coco_matcher.py", "report/_detection/source.py")),
    PACKAGE / "_metrics/average_precision/expansion.py",
]


def find_dict_keys(tree):
    """Return each constant that `tree` uses as a dict key, with its line number."""
    keys, iou_type_keys = [], []
    for node in ast.walk(tree):
        match node:
            case ast.Dict(keys=[ast.Constant("bbox"), *_]):  # keyed by IoU type or COCO's fields
                iou_type_keys += node.keys
            case ast.Subscript(slice=key):
                keys.append(key)
            case ast.Dict() | ast.MatchMapping():
                keys += node.keys
            case ast.Call(func=ast.Attribute(attr="get" | "pop" | "setdefault")):
                keys += node.args[:1]
            case ast.Call(func=ast.Name(id="dict") | ast.Attribute(attr="update")):
                keys += [
                    ast.Constant(keyword.arg, lineno=keyword.lineno) for keyword in node.keywords
                ]
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[container]):
                # "keypoints" is also the name of an IoU type.
                keys += [] if "iou_type" in ast.unparse(container) else [node.left]
    keys = set(keys) - set(iou_type_keys)
    return {(key.value, key.lineno) for key in keys if isinstance(key, ast.Constant)}


def find_field_modules():
    """Map each field name to the files of the geometries that declare it."""
    modules_by_field = {}
    for geometry in GEOMETRIES.values():
        for role in ("preds", "target"):
            for field in geometry().get_fields(role):
                modules_by_field.setdefault(field, set()).add(Path(inspect.getfile(geometry)))
    assert modules_by_field.keys() >= {"boxes", "masks", "keypoints"}
    return modules_by_field


def test_field_names_are_keys_only_in_geometry_modules():
    modules_by_field = find_field_modules()
    uses = [
        f"{path.relative_to(PACKAGE)}:{line}: {key}"
        for path, tree in SOURCES.items()
        for key, line in find_dict_keys(tree)
        if key in modules_by_field and path not in modules_by_field[key]
    ]
    assert not uses


def test_only_adapters_import_field_name_constants():
    modules_by_field = find_field_modules()
    imports = {
        path
        for path, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and "geometry" in (node.module or "")
        for name in (alias.name.lower() for alias in node.names)
        if name in modules_by_field and path not in modules_by_field[name]
    }
    assert imports  # the adapters' imports prove that the search works
    assert not [path for path in imports if not any(map(path.is_relative_to, ADAPTERS))]


@pytest.mark.parametrize(
    ("code", "is_key"),
    [
        ("table['masks']", True),
        ("table['masks'] = 1", True),
        ("{**table, 'masks': 1}", True),
        ("dict(masks=1)", True),
        ("table.get('masks')", True),
        ("'masks' not in table", True),
        ("'masks' in self.iou_type", False),
        ("{'bbox': 0, 'masks': 1}", False),
        ("rows.vectors('masks', 3)", False),  # how COCO's JSON is read
        ("table.get('title', 'masks')", False),
    ],
)
def test_find_dict_keys_detects_only_key_usage(code, is_key):
    assert (("masks", 1) in find_dict_keys(ast.parse(code))) == is_key
