"""Import time, scaling with dataset size, state size, peak memory and worst-case valid input."""

import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.benchmarks import interfaces, peers, workloads
from tests.benchmarks.interfaces import JAX, NUMPY, TORCH
from tests.benchmarks.job import DetectionJob
from tests.benchmarks.timing import Options, Row, run_benchmark, synchronize_devices
from tests.benchmarks.transfer import list_arrays, to_library
from tests.processes import read_memory_usage, run_in_new_process

SUITE = "scale"
_IMPORT_SCRIPT = """
import numpy, time
start = time.time()
import arraymetrics
print(time.time() - start)
"""
# On its first call, arraymetrics allocates and frees 31 MiB, which raises glibc's mmap threshold.
# With "disabled", the script intercepts that one allocation.
_ALLOCATOR_SCRIPT = """
import pickle, sys, timeit, numpy, arraymetrics
allocate = numpy.empty

def skip_hint(shape, *args, **kwargs):
    if shape == 31 * 2**20:
        numpy.empty, shape = allocate, 0
    return allocate(shape, *args, **kwargs)

if sys.argv[2] == "disabled":
    numpy.empty = skip_hint
with open(sys.argv[1], "rb") as file:
    dataset = pickle.load(file)
seconds = timeit.repeat(lambda: arraymetrics.mean_average_precision(*dataset), number=1, repeat=5)
assert numpy.empty is allocate, "arraymetrics made no allocation of 31 MiB"
print(sorted(seconds)[2])
"""


def run_suite(options: Options) -> Iterator[Row]:
    measurements = {
        "import": _time_import,
        "state": _measure_state_size,
        "coco10": _measure_scaling,
        "allocator": _time_allocator_hint,
        "pile": _measure_worst_case,
        "deep-pile": _measure_worst_case,
        "outlier": _measure_worst_case,
        "large-masks": partial(_measure_peak_memory, names=(NUMPY, TORCH)),
    }
    for workload in options.select_workloads(measurements):
        yield from measurements[workload](workload, options)


def _make_job(workload: str, smoke: bool) -> DetectionJob:
    if workload == "pile":
        return DetectionJob(*workloads.make_overlapping_boxes(150 if smoke else 2_000))
    if workload == "deep-pile":
        count = 150 if smoke else 1_000
        dataset = workloads.make_overlapping_boxes(count, noise_pixels=0.5)
        return DetectionJob(*dataset, max_detections=count)
    if workload == "outlier":
        spec = workloads.get_dataset_spec("coco", smoke)
        return DetectionJob(*workloads.make_outlier_dataset(spec, 1_200 if smoke else 30_000))
    if workload == "large-masks":
        size = 64 if smoke else 1024
        return DetectionJob(*workloads.make_mask_dataset(8, size, size), iou_type="segm")
    return DetectionJob(*workloads.make_box_dataset(workloads.get_dataset_spec(workload, smoke)))


def _time_import(workload: str, options: Options) -> Iterator[Row]:
    command = [sys.executable, "-c", _IMPORT_SCRIPT]
    with tempfile.TemporaryDirectory() as cache_directory:
        # The first run writes the bytecode, which an installed package already has.
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache_directory, "PYTHONDONTWRITEBYTECODE": ""}
        outputs = [
            subprocess.check_output(command, env=env) for _ in range(options.repeat_count + 1)
        ]
    seconds = statistics.median(map(float, outputs[1:]))
    yield Row(SUITE, workload, "import arraymetrics", seconds, note="after NumPy")


def _measure_scaling(workload: str, options: Options) -> Iterator[Row]:
    """Time `workload` interleaved with `coco`, and note the ratio of their durations."""
    implementations = [
        replace(implementation, name=f"{implementation.name}/{spec_name}", tolerance=None)
        for spec_name in ("coco", workload)
        for implementation in interfaces.list_interfaces(
            _make_job(spec_name, options.smoke), options.device
        )
    ]
    rows = {
        row.implementation: row for row in run_benchmark(SUITE, workload, implementations, options)
    }
    for key, row in rows.items():
        name, spec_name = key.split("/")
        if spec_name == workload:
            coco_seconds = rows[f"{name}/coco"].value
            note = f"{row.value / coco_seconds:.1f} times coco" if coco_seconds else row.note
            yield replace(row, implementation=name, note=note)
    yield from _measure_peak_memory(workload, options, (NUMPY, TORCH))


def _build_torch_state(job: DetectionJob, device: str) -> object:
    from arraymetrics.torch import MeanAveragePrecision

    metric = MeanAveragePrecision().to(device)
    for batch in to_library(job.make_batches(), "torch", device):
        metric.update(*batch)
    metric.persistent(True)
    return metric.state_dict()


def _build_jax_state(job: DetectionJob, device: str) -> object:
    import jax

    return jax.tree.leaves(interfaces.JaxEpoch(job).metric.init())


def _measure_state_size(workload: str, options: Options) -> Iterator[Row]:
    job = _make_job("coco", options.smoke)
    for name, build_state in {TORCH: _build_torch_state, JAX: _build_jax_state}.items():
        if options.is_selected(name):
            try:
                arrays = list_arrays(build_state(job, options.device))
                bytes_per_pred = sum(array.nbytes for array in arrays) / job.pred_count
            except ModuleNotFoundError:
                bytes_per_pred = None
            yield Row(SUITE, workload, name, bytes_per_pred, "bytes", note="per detection")


def _measure_peak_bytes(workload: str, name: str, options: Options) -> int:
    """Return the peak memory of one run above that of its inputs. Call it in a new process.

    This is GPU memory for torch on CUDA, and resident memory otherwise.
    """
    implementations = interfaces.list_interfaces(_make_job(workload, options.smoke), options.device)
    call = next(item for item in implementations if item.name == name).prepare()
    if name == TORCH and options.device == "cuda":
        from torch import cuda

        baseline_bytes = cuda.memory_allocated()
        call()
        return cuda.max_memory_allocated() - baseline_bytes
    baseline_bytes = read_memory_usage("VmRSS")
    synchronize_devices(call())
    return read_memory_usage("VmHWM") - baseline_bytes


def _measure_peak_memory(workload: str, options: Options, names: tuple[str, ...]) -> Iterator[Row]:
    for name in filter(options.is_selected, names):
        try:
            megabytes = run_in_new_process(_measure_peak_bytes, workload, name, options) / 1e6
        except ModuleNotFoundError:
            megabytes = None
        note = "peak over the inputs" + (", compiling included" if name == JAX else "")
        yield Row(SUITE, workload, name, megabytes, "MB", note=note)


def _time_allocator_hint(workload: str, options: Options) -> Iterator[Row]:
    """Time `coco` with and without the hint, in processes that have only loaded the inputs."""
    job = _make_job("coco", options.smoke)
    samples = {"disabled": [], "enabled": []}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "coco.pickle")
        path.write_bytes(pickle.dumps((job.preds, job.targets)))
        for _ in range(options.repeat_count):
            for mode, seconds in samples.items():
                command = [sys.executable, "-c", _ALLOCATOR_SCRIPT, path, mode]
                seconds.append(float(subprocess.check_output(command)))
    seconds = statistics.median(samples["enabled"])
    ratio = statistics.median(samples["disabled"]) / seconds
    yield Row(SUITE, workload, NUMPY, seconds, ratio=ratio, reference="without the allocator hint")


def _measure_worst_case(workload: str, options: Options) -> Iterator[Row]:
    job = _make_job(workload, options.smoke)
    implementations = interfaces.list_interfaces(job, options.device) + peers.list_rust_peers(job)
    yield from run_benchmark(SUITE, workload, implementations, options)
    yield from _measure_peak_memory(workload, options, (NUMPY, TORCH, JAX))
