"""Evaluate a results file against COCO or LVIS ground truth."""

import argparse
import functools
from pathlib import Path
from typing import TypeAlias

from arraymetrics._metrics.average_precision.options import parse_settings
from arraymetrics.cli._detection import add_evaluation_arguments, evaluate_files

# One value of --sigmas: the sigma of one keypoint, or a category with all of its sigmas.
_SigmaArgument: TypeAlias = float | tuple[str, list[float]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of the `coco` subcommand."""
    add = parser.add_argument
    add("ground_truth", type=Path, metavar="GT.json", help="images, categories and annotations")
    add("results", type=Path, metavar="RESULTS.json", help="the model's results")
    add(
        "--iou-type",
        choices=["bbox", "segm", "boundary", "keypoints"],
        default="bbox",
        help="the geometry to evaluate (default: bbox)",
    )
    add(
        "--sigmas",
        type=_parse_sigma_argument,
        nargs="+",
        action="extend",
        metavar="S",
        help="OKS sigmas: one per keypoint (default: COCO's), or CATEGORY=S,S,... for each "
        "category id or name",
    )
    add(
        "--dilation-ratio",
        type=float,
        metavar="R",
        help="the width of a boundary, as a fraction of the image's diagonal (default: 0.02)",
    )
    add_evaluation_arguments(parser, "coco, or lvis for an LVIS file")


def run_command(options: argparse.Namespace) -> None:
    """Run the `coco` subcommand."""
    from arraymetrics.coco import load_coco

    sigmas = _merge_sigma_arguments(options.sigmas or [])
    settings = {"dilation_ratio": options.dilation_ratio}
    # Validate the settings before the files are loaded, which is slow.
    for category_sigmas in sigmas.values() if isinstance(sigmas, dict) else [sigmas]:
        parse_settings({"iou_type": options.iou_type, "sigmas": category_sigmas, **settings})
    load_dataset = functools.partial(load_coco, iou_type=options.iou_type, progress=True)
    evaluate_files(options, load_dataset, options.iou_type, sigmas=sigmas, **settings)


def _parse_sigma_argument(text: str) -> _SigmaArgument:
    """Parse `S` or `CATEGORY=S,S,...`."""
    category, separator, numbers = text.rpartition("=")
    try:
        return (category, list(map(float, numbers.split(",")))) if separator else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected a number or CATEGORY=S,S,..., got {text!r}"
        ) from None


def _merge_sigma_arguments(
    arguments: list[_SigmaArgument],
) -> list[float] | dict[str, list[float]] | None:
    """Return the `sigmas` setting: one list for all categories, a list per category, or None."""
    by_category = dict(argument for argument in arguments if isinstance(argument, tuple))
    if not by_category:
        return [argument for argument in arguments if isinstance(argument, float)] or None
    if len(by_category) < len(arguments):
        raise ValueError(
            "--sigmas takes either only numbers, or CATEGORY=S,S,... once for each category."
        )
    return by_category
