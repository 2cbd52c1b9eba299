"""Writers of the labels and results that the commands read, for any number of images or texts."""

import gzip
import itertools
import json
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.benchmarks import workloads
from tests.benchmarks.job import DetectionJob
from tests.benchmarks.workloads import IMAGE_HEIGHT, IMAGE_WIDTH

_VOC_HEADER = (
    "<annotation>\n\t<folder>VOC</folder>\n\t<filename>{}.jpg</filename>\n\t<size>\n"
    f"\t\t<width>{IMAGE_WIDTH}</width>\n\t\t<height>{IMAGE_HEIGHT}</height>\n"
    "\t\t<depth>3</depth>\n\t</size>\n\t<segmented>0</segmented>"
)
_VOC_OBJECT = (
    "\t<object>\n\t\t<name>class%d</name>\n\t\t<pose>Left</pose>\n\t\t<truncated>0</truncated>\n"
    "\t\t<difficult>0</difficult>\n\t\t<bndbox>\n\t\t\t<xmin>%.0f</xmin>\n\t\t\t<ymin>%.0f</ymin>\n"
    "\t\t\t<xmax>%.0f</xmax>\n\t\t\t<ymax>%.0f</ymax>\n\t\t</bndbox>\n\t</object>"
)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def _format_rows(template: str, *columns: np.ndarray) -> list[str]:
    return [template % tuple(row) for row in np.column_stack(columns).tolist()]


def _make_box_dataset(image_count: int) -> workloads.Dataset:
    spec = replace(workloads.DATASET_SPECS["coco"], image_count=image_count)
    return workloads.make_box_dataset(spec)


def _write_devkit_results(directory: Path, job: DetectionJob, key: str) -> None:
    """Write a file per class, with the coordinates in the column `key`."""
    preds, _ = job.make_flat_tables()
    coordinates = preds[key].reshape(len(preds[key]), -1)
    table = np.column_stack([preds["image_id"], preds["scores"], coordinates])
    for label in np.unique(preds["labels"]):
        template = "P%06d %.8f" + " %.3f" * coordinates.shape[1]
        lines = _format_rows(template, table[preds["labels"] == label])
        _write_lines(directory / f"model_class{label}.txt", lines)


def write_voc_files(labels: Path, results: Path, image_count: int) -> None:
    job = DetectionJob(*_make_box_dataset(image_count))
    for index, image in enumerate(job.targets):
        objects = _format_rows(_VOC_OBJECT, image["labels"], image["boxes"])
        name = f"P{index:06}"
        _write_lines(labels / f"{name}.xml", [_VOC_HEADER.format(name), *objects, "</annotation>"])
    _write_devkit_results(results, job, "boxes")


def write_dota_files(labels: Path, results: Path, image_count: int) -> None:
    job = DetectionJob(*workloads.make_aerial_dataset(image_count))
    for index, image in enumerate(job.targets):
        corners = image["polygons"].reshape(-1, 8)
        objects = _format_rows("%.3f " * 8 + "class%d 0", corners, image["labels"])
        _write_lines(labels / f"P{index:06}.txt", ["imagesource:synthetic", "gsd:0.1", *objects])
    _write_devkit_results(results, job, "polygons")


def write_yolo_files(labels: Path, results: Path, image_count: int) -> None:
    for directory, images in zip((results, labels), _make_box_dataset(image_count), strict=True):
        for index, image in enumerate(images):
            corners = image["boxes"].reshape(-1, 2, 2) / [IMAGE_WIDTH, IMAGE_HEIGHT]
            low, high = corners.clip(0, 1).transpose(1, 0, 2)
            scores = [image["scores"]] if "scores" in image else []
            template = "%d" + " %g" * (4 + len(scores))
            lines = _format_rows(template, image["labels"], (low + high) / 2, high - low, *scores)
            _write_lines(directory / f"P{index:06}.txt", lines)


def _repeat_records(data_set: str, count: int) -> list[dict]:
    """Load `count` records of a public data set, starting over at its end."""
    with gzip.open(Path(os.environ["ARRAYMETRICS_DATA"], data_set, "pairs.jsonl.gz")) as file:
        return list(itertools.islice(itertools.cycle(map(json.loads, file)), count))


def write_icdar_files(labels: Path, results: Path, image_count: int) -> None:
    for index, record in enumerate(_repeat_records("icdar15-pixellink", image_count)):
        targets = (",".join(map(str, [*points, text])) for points, text in record["gt"])
        _write_lines(labels / f"gt_img_{index}.txt", targets)
        preds = (",".join(map(str, points)) for points, _ in record["dt"])
        _write_lines(results / f"res_img_{index}.txt", preds)


def write_text_files(references: Path, hypotheses: Path, text_count: int) -> None:
    records = _repeat_records("asr-librispeech-two-systems", text_count)
    _write_lines(references, (record["ref"] for record in records))
    _write_lines(hypotheses, (record["hyp"] for record in records))


def write_text_directories(references: Path, hypotheses: Path, text_count: int) -> None:
    records = _repeat_records("asr-librispeech-two-systems", text_count)
    for directory, key, suffix in ((references, "ref", ".gt.txt"), (hypotheses, "hyp", ".txt")):
        directory.mkdir()
        for index, record in enumerate(records):
            _write_lines(directory / f"{index:06}{suffix}", [record[key]])


def write_alto_pages(references: Path, hypotheses: Path, line_count: int) -> None:
    """Write one page for each, with 20 words in a line on average."""
    records = _repeat_records("asr-librispeech-two-systems", line_count)
    start = '<alto xmlns="http://www.loc.gov/standards/alto/ns-v3#"><Layout><Page><TextBlock>'
    string = '<String HPOS="10" VPOS="10" WIDTH="90" HEIGHT="30" CONTENT="{}"/>'
    for path, key in ((references, "ref"), (hypotheses, "hyp")):
        lines = ("<SP/>".join(map(string.format, record[key].split())) for record in records)
        elements = (f"<TextLine>{line}</TextLine>" for line in lines)
        _write_lines(path, [start, *elements, "</TextBlock></Page></Layout></alto>"])
