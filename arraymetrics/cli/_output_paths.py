"""The options that name output files, and the check that no output overwrites an input.

Every `Path` on the command line is an input, unless `add_output_file_argument` added its option.
So a new subcommand or option needs no check of its own, unless it reads paths that the command line
only implies: see `add_implicit_inputs`.
"""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path


def add_output_file_argument(
    parser: argparse.ArgumentParser, option: str, metavar: str, description: str, *suffixes: str
) -> None:
    """Add an option that names an output file.

    Args:
        parser: The subcommand's parser.
        option: The option, such as `"--html"`.
        metavar: The name of its value in the help text.
        description: The help text.
        *suffixes: The usual suffixes of the output. No directory of labels or results has inputs
            with them, so such a file in one is an earlier output, which may be replaced.
    """
    action = parser.add_argument(option, type=Path, metavar=metavar, help=description)
    suffixes_by_name = parser.get_default("output_suffixes") or {}
    parser.set_defaults(output_suffixes=suffixes_by_name | {action.dest: suffixes})


def add_implicit_inputs(
    parser: argparse.ArgumentParser, list_paths: Callable[[argparse.Namespace], Iterable[Path]]
) -> None:
    """Protect the files or directories that `list_paths` derives from the command line."""
    parser.set_defaults(list_implicit_inputs=list_paths)


def check_output_paths(options: argparse.Namespace) -> None:
    """Raise `ValueError` if an output cannot be saved, or would overwrite an input or an output.

    This precedes the evaluation, so that a typo does not waste it.
    """
    suffixes_by_name = getattr(options, "output_suffixes", {})
    paths = {name: value for name, value in vars(options).items() if isinstance(value, Path)}
    inputs = {name: path for name, path in paths.items() if name not in suffixes_by_name}
    if list_paths := getattr(options, "list_implicit_inputs", None):
        inputs |= {f"implicit {path}": path for path in list_paths(options)}
    option_by_output: dict[str, str] = {}
    for name in sorted(paths.keys() - inputs.keys()):
        path, option = paths[name], "--" + name.replace("_", "-")
        if not path.parent.is_dir():
            raise ValueError(f"{path}: the directory for {option} does not exist.")
        if path.is_dir():
            raise ValueError(f"{path} is a directory; {option} requires a file name.")
        if (first := option_by_output.setdefault(os.path.realpath(path), option)) != option:
            raise ValueError(f"{first} and {option} both name {path}. Give each its own file.")
        if not path.is_file():
            continue
        for input_name, input_path in inputs.items():
            # A plot has the suffix of a photograph.
            may_be_image = input_name == "image_directory" and name == "plot"
            ignored_suffixes = () if may_be_image else suffixes_by_name[name]
            if _contains_file(_iter_input_files(input_path, ignored_suffixes), path):
                relation = "is in the input directory" if input_path.is_dir() else "is the input"
                raise ValueError(
                    f"{path} {relation} {input_path}, and {option} would overwrite it. "
                    "Choose another output path."
                )


def _iter_input_files(path: Path, ignored_suffixes: tuple[str, ...]) -> Iterator[str]:
    """Yield `path`, then the files below it without `ignored_suffixes`, following links."""
    yield str(path)
    visited_directories = set()
    for directory, subdirectory_names, file_names in os.walk(path, followlinks=True):
        if (real_directory := os.path.realpath(directory)) in visited_directories:
            subdirectory_names.clear()
            continue
        visited_directories.add(real_directory)
        for name in file_names:
            if not name.lower().endswith(ignored_suffixes):
                yield os.path.join(directory, name)


def _contains_file(candidates: Iterable[str], path: Path) -> bool:
    """Return whether any of `candidates` is the file `path`, or a symbolic or hard link to it."""
    return any(os.path.isfile(candidate) and path.samefile(candidate) for candidate in candidates)
