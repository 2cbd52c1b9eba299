"""Worker processes give the results and errors of one process, and never outlive their parent."""

import contextlib
import gzip
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from arraymetrics._core.progress import skip_progress
from arraymetrics.coco import load_coco
from arraymetrics.io import _processes
from arraymetrics.io._coco import chunks, masks
from arraymetrics.io._coco.result_columns import ResultConverter
from arraymetrics.io._coco.source import Source
from tests.coco.samples import make_random_files, write_files
from tests.processes import ROOT

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")

# Both scripts lack a `__main__` guard, and make workers start for any amount of work.
SCRIPT_SETUP = """
import json, os, signal, sys, threading, time
from arraymetrics.io import _processes
_processes.count_usable_cores = lambda: 2
_processes.MIN_FORKED_WORKER_SECONDS = _processes.MIN_SPAWNED_WORKER_SECONDS = 1e-9
if sys.argv[1] == "spawn":
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
assert _processes.can_fork() == (sys.argv[1] == "fork")
"""
EVALUATION_SCRIPT = """
from arraymetrics.coco import load_coco
from arraymetrics.io._coco import masks, parsing
parsing.CHUNK_BYTES, masks._MASKS_PER_CHUNK = 500, 4
sys.modules["arraymetrics._instances.inputs.blocks"].MAX_BLOCK_IMAGES = 3
for path in sys.argv[4:]:
    try:
        print(json.dumps(load_coco(sys.argv[3], path, sys.argv[2]).report().to_dict()))
    except ValueError as error:
        print(error)
"""
ENDLESS_SCRIPT = """
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
def report_and_sleep(seconds):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(seconds)
try:
    with _processes.map_in_processes(report_and_sleep, [0.1] * 2000, 200) as results:
        list(results)
except KeyboardInterrupt:
    sys.exit(130)
"""


def start_script(directory, body, *arguments):
    path = directory / "script.py"
    path.write_text(SCRIPT_SETUP + body)
    return subprocess.Popen(
        [sys.executable, path, *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def describe_outcome(*paths, iou_type="segm"):
    try:
        return json.dumps(load_coco(*paths, iou_type).report().to_dict())
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize(
    ("method", "iou_type"),
    [
        pytest.param("fork", "segm", marks=linux_only),
        pytest.param("fork", "bbox", marks=linux_only),
        ("spawn", "segm"),
    ],
)
def test_workers_give_the_same_results_and_errors(tmp_path, method, iou_type):
    ground_truth, results = make_random_files(3, ["segmentation"], images=8)
    ground_truth_path, _ = write_files(tmp_path, ground_truth, [])
    contents = [gzip.compress(json.dumps(results, indent=1).encode())]
    if method == "fork":  # starting the other workers is slow
        mask = results[-2]["segmentation"]
        changes = [
            {"note": "}, {" * 200},
            {"score": "high"},
            {"image_id": -1},
            {"segmentation": mask | {"counts": "5"}},
            {"segmentation": mask | {"size": mask["size"][::-1]}},
        ]
        contents += [json.dumps([*results, results[-2] | x]).encode() for x in changes]
    paths = [tmp_path / f"{index}.json" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    script = start_script(tmp_path, EVALUATION_SCRIPT, method, iou_type, ground_truth_path, *paths)
    expected = [describe_outcome(ground_truth_path, path, iou_type=iou_type) for path in paths]
    stdout, stderr = script.communicate(timeout=120)
    assert (stdout.splitlines(), stderr) == (expected, "")
    assert all(f"result {len(results)} " in message for message in expected[3:])


def is_running(process_id):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@linux_only
@pytest.mark.parametrize(
    ("method", "is_killed"), [("fork", False), ("fork", True), ("spawn", False)]
)
def test_workers_end_with_their_parent(tmp_path, method, is_killed):
    with start_script(tmp_path, ENDLESS_SCRIPT, method) as script:
        try:
            worker_ids = set()
            while len(worker_ids) < 2:
                worker_ids.add(int(script.stdout.readline()))
            if is_killed:
                script.kill()
            else:
                os.killpg(script.pid, signal.SIGINT)  # as a terminal does
            stderr = script.communicate(timeout=60)[1]  # waits for the workers to close the pipes
        finally:
            script.kill()
    assert is_killed or (script.returncode, stderr) == (130, "")
    deadline = time.monotonic() + 60
    while any(map(is_running, worker_ids)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_ctrl_c_during_the_imports_of_the_command_prints_nothing():
    script = """
import sys
def interrupt_import(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        raise KeyboardInterrupt
sys.addaudithook(interrupt_import)
from arraymetrics.cli import main
sys.exit(main(["coco", "gt.json", "results.json"]))
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True)
    assert (process.returncode, process.stderr) == (130, b"")


@linux_only
def test_the_parent_finishes_the_work_of_a_dead_worker(tmp_path):
    body = """
parent_id = os.getpid()
def square(n):
    return os._exit(1) if n == 50 and os.getpid() != parent_id else n * n
with _processes.map_in_processes(square, range(100), 1) as results:
    print(sum(results))
"""
    outputs = start_script(tmp_path, body, "fork").communicate(timeout=60)
    assert outputs == (f"{sum(n * n for n in range(100))}\n", "")


def test_a_thread_that_outlives_the_main_thread_gets_its_results(tmp_path):
    body = """
def print_sum():
    threading.main_thread().join()
    with _processes.map_in_processes(abs, [-1, -2], 1) as results:
        print(sum(results))
threading.Thread(target=print_sum).start()
"""
    assert start_script(tmp_path, body, "spawn").communicate(timeout=60) == ("3\n", "")


@linux_only
def test_workers_do_not_inherit_the_sigterm_handler(tmp_path):
    body = """
signal.signal(signal.SIGTERM, print)
with _processes.map_in_processes(signal.getsignal, [signal.SIGTERM] * 2, 1) as results:
    print(set(results) == {signal.SIG_DFL})
"""
    assert start_script(tmp_path, body, "fork").communicate(timeout=60) == ("True\n", "")


def test_the_worker_function_excludes_the_content(monkeypatch):
    functions = []

    def record_function(function, items, *_):
        functions.append(function)
        return contextlib.nullcontext(map(function, items))

    monkeypatch.setattr(chunks, "map_in_processes", record_function)
    content = json.dumps([{"image_id": 1, "category_id": 1, "score": 1}] * 1000).encode()
    reader = chunks.ResultReader(Source("results", content))
    conversion = reader.start_conversion((), ResultConverter(False, False, False))
    (columns,), _ = reader.finish_conversion(conversion, skip_progress)
    assert columns.row_count == 1000
    assert len(pickle.dumps(functions)) < len(content) / 10


@pytest.mark.parametrize(("thread_limit", "seconds"), [("1", 1000), ("2", 0.01)])
def test_no_workers_under_a_thread_limit_or_for_little_work(monkeypatch, thread_limit, seconds):
    monkeypatch.setenv("OMP_NUM_THREADS", thread_limit)
    with _processes.map_in_processes(lambda _: os.getpid(), range(9), seconds) as results:
        assert set(results) == {os.getpid()}


def test_an_invalid_annotation_is_named_in_any_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(masks, "_MASKS_PER_CHUNK", 4)
    ground_truth, results = make_random_files(3, ["segmentation"], images=8)
    ground_truth["annotations"][9]["segmentation"] = [[0, 0, 9, 0, 1e30, 9]]
    message = describe_outcome(*write_files(tmp_path, ground_truth, results))
    assert "annotation 9 (on image" in message
    assert "`segmentation` that is not in COCO's format" in message


@pytest.mark.parametrize("results", ["", "[", '[{"image_id": 1, "category_id": 1}]', None])
def test_an_error_in_the_ground_truth_is_raised_first(tmp_path, results):
    ground_truth_path, results_path = tmp_path / "gt.json", tmp_path / "results"
    ground_truth_path.write_text('{"images": [], "categories": []}')
    if results is None:
        results_path.mkdir()
    else:
        results_path.write_text(results)
    with pytest.raises(ValueError, match="has no `annotations`"):
        load_coco(ground_truth_path, results_path)


@pytest.mark.parametrize("busy_seconds", [0, 0.1, 100])
@pytest.mark.parametrize(("item_count", "seconds"), [(2, 0.1), (7, 60), (1000, 0.4)])
def test_tasks_cover_each_item_once(item_count, seconds, busy_seconds):
    tasks = _processes._split_into_tasks(item_count, seconds, 2, busy_seconds)
    items = range(item_count)
    assert [item for task in tasks for item in items[task]] == list(items)
    assert len(tasks) >= 2


@linux_only
def test_one_process_may_write_the_ground_truth_and_then_the_results_to_pipes(tmp_path):
    paths = write_files(tmp_path, *make_random_files(3, ["bbox"], images=2))
    pipes = [tmp_path / "ground_truth_pipe", tmp_path / "results_pipe"]
    for pipe in pipes:
        os.mkfifo(pipe)
    process = start_script(tmp_path, EVALUATION_SCRIPT, "fork", "bbox", *pipes)
    # Reading the pipes in the other order would block both processes.
    command = ["sh", "-c", 'cat "$0" > "$2" && cat "$1" > "$3"', *paths, *pipes]
    try:
        subprocess.run(command, check=True, timeout=60)
        output, _ = process.communicate(timeout=60)
    finally:
        process.kill()
    assert output == json.dumps(load_coco(*paths).report().to_dict()) + "\n"


@linux_only
def test_results_from_a_pipe(tmp_path):
    paths = write_files(tmp_path, *make_random_files(3, ["segmentation"], images=2))
    read_end, write_end = os.pipe()
    with open(read_end, "rb"):
        with open(write_end, "wb") as pipe:
            pipe.write(paths[1].read_bytes())
        assert describe_outcome(paths[0], f"/dev/fd/{read_end}") == describe_outcome(*paths)
