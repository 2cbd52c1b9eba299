"""What a data.yaml, or a list of class names, declares about a data set."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from arraymetrics._core.lazy_imports import require_extra
from arraymetrics._instances.geometry.sigmas import COCO_SIGMAS
from arraymetrics.io._directories import File, PathLike
from arraymetrics.io._lines import format_truncated_list, is_finite_number, read_lines
from arraymetrics.report._names import ClassNames

KeypointShape: TypeAlias = tuple[int, int]  # the number of keypoints, and of values for each


class Config(NamedTuple):
    """The keys `names`, `kpt_shape` and `kpt_oks_sigmas` of a data.yaml."""

    class_names: dict[int, str]
    keypoint_shape: KeypointShape | None = None
    sigmas: tuple[float, ...] | None = None

    def resolve_sigmas(self, shape: KeypointShape) -> tuple[float, ...]:
        """Return the declared sigmas, or ultralytics' default for keypoints of this `shape`."""
        default = COCO_SIGMAS if shape == (len(COCO_SIGMAS), 3) else (1 / shape[0],) * shape[0]
        return self.sigmas or default


def read_config(names: PathLike | ClassNames | None, default_file: File | None) -> Config:
    """Read the `names` argument of `load_yolo`, or else `default_file`, with one name per line."""
    if names is None:
        lines = default_file.read_nonblank_lines() if default_file else ()
        names = [line.strip() for _, line in lines]
    elif isinstance(names, str | os.PathLike):
        path = Path(names)
        if path.suffix.lower() in (".yaml", ".yml"):
            return _read_yaml_config(path)
        names = [line.strip() for line in read_lines(path) if line.strip()]
    return Config(_index_names(names))


def _index_names(names: ClassNames) -> dict[int, str]:
    items = names.items() if isinstance(names, Mapping) else enumerate(names)
    name_by_key = {str(key): str(name) for key, name in items}
    if invalid_keys := [key for key in name_by_key if not key.isdecimal()]:
        raise ValueError(
            "Expected the keys of `names` to be non-negative integers, got "
            f"{format_truncated_list(invalid_keys)}."
        )
    return {int(key): name for key, name in name_by_key.items()}


def _read_yaml_config(path: Path) -> Config:
    with require_extra("files", "A data.yaml needs pyyaml"):
        import yaml
    try:
        # This loader keeps scalars as strings. Others convert names such as `no` and `007`.
        root = yaml.load("\n".join(read_lines(path)), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}, line {mark.line + 1}" if mark else str(path)
        reason = getattr(error, "problem", error)
        raise ValueError(f"{location} is not valid YAML: {reason}.") from None
    names = root.get("names") if isinstance(root, dict) else None
    if not isinstance(names, list | dict):
        raise ValueError(f"{path} has no list or mapping of classes under the key `names`.")
    if not all(
        isinstance(name, str) for name in (names.values() if isinstance(names, dict) else names)
    ):
        raise ValueError(f"{path} has a list or mapping where a class name is expected.")
    sigmas = _parse_number_list(path, root, "kpt_oks_sigmas")
    match _parse_number_list(path, root, "kpt_shape"):
        case None:
            return Config(_index_names(names), None, sigmas)
        case (count, 2 | 3 as width) if count >= 1 and count.is_integer():
            return Config(_index_names(names), (int(count), int(width)), sigmas)
    raise ValueError(f"Expected `kpt_shape` in {path} to be [keypoints, 2] or [keypoints, 3].")


def _parse_number_list(path: Path, root: dict[str, Any], key: str) -> tuple[float, ...] | None:
    if (texts := root.get(key)) in (None, "", "null", "~"):
        return None
    if isinstance(texts, list) and all(
        isinstance(text, str) and is_finite_number(text) for text in texts
    ):
        return tuple(map(float, texts))
    raise ValueError(f"Expected `{key}` in {path} to be a list of numbers.")
