"""Evaluate YOLO predictions against YOLO labels."""

import argparse
import functools
import re
from pathlib import Path

from arraymetrics.cli._detection import (
    add_directory_arguments,
    add_evaluation_arguments,
    evaluate_files,
)
from arraymetrics.io._yolo.files import IOU_TYPE_BY_TASK, load_yolo
from arraymetrics.io._yolo.layout import YOLO_TASKS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of the `yolo` subcommand."""
    add_directory_arguments(
        parser, "one text file per image", "one text file per image, with the score as last field"
    )
    parser.add_argument(
        "--task",
        choices=YOLO_TASKS,
        help="what the lines hold; required unless the predictions are boxes or poses",
    )
    parser.add_argument(
        "--iou-type",
        choices=["bbox", "boundary"],
        help="evaluate boxes instead of the shapes of the task, or the boundaries of masks",
    )
    parser.add_argument(
        "--image-sizes",
        type=_parse_image_sizes,
        metavar="DIR|WxH",
        help="for poses or masks: the directory of the images, or one size, such as 1920x1080",
    )
    parser.add_argument(
        "--names",
        type=Path,
        metavar="FILE",
        help="the class names: a data.yaml, or a text file with one name per line",
    )
    add_evaluation_arguments(parser, "ultralytics")


def run_command(options: argparse.Namespace) -> None:
    """Run the `yolo` subcommand."""
    load_dataset = functools.partial(
        load_yolo,
        task=options.task,
        iou_type=options.iou_type,
        names=options.names,
        images=options.images,
        image_sizes=options.image_sizes,
        progress=True,
    )
    evaluate_files(
        options, load_dataset, options.iou_type or IOU_TYPE_BY_TASK[options.task or "detect"]
    )


def _parse_image_sizes(text: str) -> Path | tuple[int, int]:
    """Parse WIDTHxHEIGHT to a height and a width. Any other text is a path."""
    match = re.fullmatch(r"(\d+)x(\d+)", text)
    return (int(match[2]), int(match[1])) if match else Path(text)
