"""Files that worker processes parse give the results and the errors of a single process."""

import subprocess
import sys
import zipfile

# Forking needs a process without the threads of torch or JAX.
SCRIPT = """
import os, pathlib, sys
from arraymetrics.io import _file_parsing, _processes
from arraymetrics.io._directories import open_directory

_file_parsing._SAMPLE_SECONDS = _processes.MIN_FORKED_WORKER_SECONDS = 1e-12
_processes.count_usable_cores = lambda: 2

def parse_file(file):
    return int(file.read_bytes()), os.getpid()

with open_directory(pathlib.Path(sys.argv[1]), ".txt") as files:
    results = _file_parsing.parse_files(parse_file, list(files.values()), "", lambda *_: None)
numbers, process_ids = zip(*results)
print(*numbers, "in workers" if set(process_ids) != {os.getpid()} else "in one process")
"""


def run_parser(path):
    return subprocess.run([sys.executable, "-c", SCRIPT, path], capture_output=True, text=True)


def write_files(directory, texts):
    for index, text in enumerate(texts):
        (directory / f"{index}.txt").write_text(text)


def test_results_keep_the_order_of_the_files(tmp_path):
    write_files(tmp_path, "31415926")
    location = "in workers" if sys.platform == "linux" else "in one process"
    assert run_parser(tmp_path).stdout == f"3 1 4 1 5 9 2 6 {location}\n"


def test_first_invalid_file_raises(tmp_path):
    write_files(tmp_path, "314x59y6")
    assert run_parser(tmp_path).stderr.endswith("with base 10: b'x'\n")


def test_zip_members_are_parsed_in_one_process(tmp_path):
    with zipfile.ZipFile(tmp_path / "files.zip", "w") as archive:
        for index, text in enumerate("31415926"):
            archive.writestr(f"{index}.txt", text)
    assert run_parser(tmp_path / "files.zip").stdout == "3 1 4 1 5 9 2 6 in one process\n"
