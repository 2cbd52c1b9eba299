"""Evaluate semantic segmentation from two directories of PNG label maps."""

import argparse
from pathlib import Path

from arraymetrics.cli._segmentation import add_evaluation_arguments, evaluate_files
from arraymetrics.report._segmentation.report import SegmentationReport

# The options that are passed to `evaluate_semantic_files` under the same names.
_SETTING_NAMES = (
    *("num_classes", "ignore_index", "reduce_zero_label", "binary"),
    *("images", "target_suffix", "pred_suffix", "image_suffix"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of the `semantic` subcommand."""
    add, container = parser.add_argument, "a directory or zip file"
    add("ground_truth", type=Path, metavar="TARGET_DIR", help=f"{container} with the targets")
    add("results", type=Path, metavar="PRED_DIR", help=f"{container} with the predictions")
    add("--num-classes", type=int, required=True, metavar="N", help="the number of classes")
    add(
        "--ignore-index",
        type=_parse_ignore_index,
        default="auto",
        metavar="VALUE",
        help="the target value of pixels that are left out, or none (default: 255)",
    )
    add(
        "--reduce-zero-label",
        action="store_true",
        help="leave out the target value 0 too, and read the target value K as the class K - 1",
    )
    add(
        "--names",
        type=Path,
        metavar="FILE",
        help="the class names: a text file with one name per line, or a data.yaml",
    )
    add_evaluation_arguments(parser)

    add = parser.add_argument_group("reading the files").add_argument
    add("--images", type=Path, metavar="FILE", help="evaluate only these images, one per line")
    add(
        "--binary",
        action=argparse.BooleanOptionalAction,
        help="whether 255 means class 1, as in black-and-white masks",
    )
    for option, noun in (("target", "target"), ("pred", "prediction"), ("image", "photograph")):
        description = f"what follows an image's id in the name of its {noun}"
        add(f"--{option}-suffix", default="", metavar="TEXT", help=description)


def run_command(options: argparse.Namespace) -> None:
    """Run the `semantic` subcommand."""
    from arraymetrics.io._semantic.files import evaluate_semantic_files

    settings = {name: getattr(options, name) for name in _SETTING_NAMES}
    if options.names is not None:
        from arraymetrics.io._yolo.config import read_config

        names = read_config(options.names, None).class_names
        # A list is checked for its length, which shows a name for an ignored value.
        is_list = list(names) == list(range(len(names)))
        settings["class_names"] = list(names.values()) if is_list else names

    def evaluate_results(path: Path) -> SegmentationReport:
        return evaluate_semantic_files(options.ground_truth, path, progress=True, **settings)

    evaluate_files(options, evaluate_results)


def _parse_ignore_index(argument: str) -> int | str | None:
    try:
        return {"none": None, "auto": "auto"}[argument.lower()]
    except KeyError:
        if argument.removeprefix("-").isdecimal():
            return int(argument)
    raise argparse.ArgumentTypeError(f"expected an integer or none, got {argument!r}")
