"""The Open Images protocol and command against hotcoco, whose `oid_style` is not exact.

hotcoco has no verified labels and lets a duplicate match a second box, so results are not compared.
"""

import contextlib
import io
import json
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np

import arraymetrics as am
from arraymetrics.io import load_openimages
from tests.benchmarks.command_peers import prepare_openimages
from tests.benchmarks.files import prepare_process
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark

_IMAGE_COUNT, _SMOKE_IMAGE_COUNT = 10_000, 20
_CLASS_COUNT, _PARENT_COUNT = 500, 50
_TARGET_COUNT, _PRED_COUNT, _NEGATIVE_COUNT = 8, 100, 5  # in each image
_FILE_NAMES = ("boxes.csv", "results.csv", "labels.csv", "hierarchy.json")


def write_files(directory: Path, image_count: int) -> list[str]:
    """Write unexpanded annotations and results, and return the paths of `_FILE_NAMES`."""
    rng = np.random.default_rng(0)
    image_ids = np.array([f"{value:016x}" for value in rng.integers(0, 2**62, image_count)])
    names = np.array([f"/m/{label:05x}" for label in range(_CLASS_COUNT)])
    shape = image_count, _TARGET_COUNT
    starts, sizes = rng.uniform(0, 0.6, (*shape, 2)), rng.uniform(0.05, 0.4, (*shape, 2))
    boxes = np.stack([starts, starts + sizes], axis=-1).reshape(*shape, 4)  # x, x, y, y
    image_labels = rng.integers(_PARENT_COUNT, _CLASS_COUNT, (image_count, 3))
    labels = image_labels[:, rng.integers(0, 3, _TARGET_COUNT)]
    source = rng.integers(0, _TARGET_COUNT, _PRED_COUNT)
    pred_shape = image_count, _PRED_COUNT
    noise = rng.uniform(-0.25, 0.25, (*pred_shape, 4)) * sizes[:, source].repeat(2, axis=-1)
    pred_labels = np.choose(
        rng.integers(0, 3, pred_shape),
        [
            labels[:, source],
            labels[:, source] % _PARENT_COUNT,
            rng.integers(0, _CLASS_COUNT, pred_shape),
        ],
    )
    negative_labels = rng.integers(0, _CLASS_COUNT, (image_count, _NEGATIVE_COUNT))
    confidence = np.tile([1] * 3 + [0] * _NEGATIVE_COUNT, (image_count, 1))

    def write_table(path: Path, header: str, labels: np.ndarray, *numbers: np.ndarray) -> None:
        columns = [image_ids.repeat(labels.shape[1]), names[labels.ravel()]]
        columns += [column.ravel().round(6) for column in numbers]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        with path.open("w") as file:
            file.write(f"ImageID,LabelName,{header}\n")
            file.writelines(",".join(map(str, row)) + "\n" for row in rows)

    paths, corners = [directory / name for name in _FILE_NAMES], "XMin,XMax,YMin,YMax"
    is_group_of = (rng.random(shape) < 0.1).astype(int)
    pred_boxes, scores = np.moveaxis(boxes[:, source] + noise, -1, 0), rng.random(pred_shape)
    write_table(paths[0], f"{corners},IsGroupOf", labels, *np.moveaxis(boxes, -1, 0), is_group_of)
    write_table(paths[1], f"{corners},Score", pred_labels, *pred_boxes, scores)
    write_table(paths[2], "Confidence", np.hstack([image_labels, negative_labels]), confidence)
    nodes = [
        {"LabelName": name, "Subcategory": [{"LabelName": child} for child in children]}
        for name, *children in names.reshape(-1, _PARENT_COUNT).T.tolist()
    ]
    paths[3].write_text(json.dumps({"LabelName": "root", "Subcategory": nodes}))
    return list(map(str, paths))


def time_openimages(suite: str, workload: str, options: Options) -> Iterator[Row]:
    """Time the command on the files, and the function on their expanded arrays."""
    with tempfile.TemporaryDirectory() as directory:
        paths = write_files(Path(directory), _SMOKE_IMAGE_COUNT if options.smoke else _IMAGE_COUNT)
        boxes, results, labels, hierarchy = paths
        command = ["arraymetrics", "openimages", boxes, results, "--json"]
        command += ["--labels", labels, "--hierarchy", hierarchy]
        peer = [f"{__package__}.command_peers", "evaluate_openimages", boxes, results, hierarchy]
        prepare_command, prepare_peer = (
            partial(prepare_process, packages, ["-m", *arguments], itemgetter("map"))
            for packages, arguments in (([], command), (["hotcoco"], peer))
        )
        options = replace(options, repeat_count=1)
        implementations = [
            Implementation("arraymetrics openimages", prepare_command),
            Implementation(
                "hotcoco", prepare_peer, is_reference=True, run_once=True, tolerance=None
            ),
        ]
        yield from run_benchmark(suite, f"{workload} files", implementations, options)
        implementations = [
            Implementation("arraymetrics function", partial(_prepare_function, *paths)),
            Implementation(
                "hotcoco",
                partial(_prepare_hotcoco, boxes, results, hierarchy),
                is_reference=True,
                run_once=True,
                tolerance=None,
            ),
        ]
        yield from run_benchmark(suite, workload, implementations, options)


def _prepare_hotcoco(*paths: str) -> TimedCall:
    compute_map = prepare_openimages(*paths)

    def run_silently() -> float:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "hotcoco: Open Images")
            return compute_map()

    return run_silently


def _prepare_function(boxes: str, results: str, labels: str, hierarchy: str) -> TimedCall:
    inputs = load_openimages(boxes, results, labels=labels, hierarchy=hierarchy).to_lists()
    return lambda: am.mean_average_precision(*inputs, protocol="openimages")["map"]
