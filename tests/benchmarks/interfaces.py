"""The detection interfaces of arraymetrics, as implementations to benchmark."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import arraymetrics as am
from tests.benchmarks.job import DetectionJob
from tests.benchmarks.timing import (
    Implementation,
    Options,
    Row,
    TimedCall,
    run_benchmark,
    time_call,
)
from tests.benchmarks.transfer import to_library

NUMPY = "NumPy function"
TORCH = "torch class"
TORCH_PADDED = "torch class, padded"
JAX = "JAX class"


def _prepare_numpy(job: DetectionJob) -> TimedCall:
    def compute_summary() -> list:
        result = am.mean_average_precision(job.preds, job.targets, **job.settings)
        return job.extract_summary(result)

    return compute_summary


def _prepare_torch(job: DetectionJob, device: str, padded: bool) -> TimedCall:
    from arraymetrics.torch import MeanAveragePrecision

    return job.prepare_torch_epoch(MeanAveragePrecision, device, padded)


class JaxEpoch:
    """A call that runs jitted updates with a donated state on padded batches, then `compute`."""

    def __init__(self, job: DetectionJob):
        import jax

        from arraymetrics.jax import MeanAveragePrecision

        max_label = max(image["labels"].max(initial=0) for image in job.preds + job.targets)
        target_count = sum(len(image["labels"]) for image in job.targets)
        capacity = max(job.pred_count, target_count, len(job.preds) + job.batch_size)
        self.metric = MeanAveragePrecision(
            num_classes=int(max_label) + 1, capacity=capacity, **job.settings
        )
        self.update = jax.jit(self.metric.update, donate_argnums=0)
        self.job = job
        self.batches = to_library(job.make_padded_batches(), "jax")

    def run_updates(self) -> object:
        state = self.metric.init()
        for batch in self.batches:
            state = self.update(state, *batch)
        return state

    def __call__(self) -> list:
        return self.job.extract_summary(self.metric.compute(self.run_updates()))

    def time_compilation(self) -> dict[str, float]:
        """Return the seconds that `update` and `compute` take to compile."""
        import jax

        state = self.metric.init()
        jax.clear_caches()
        return {
            "update": time_call(lambda: self.update.lower(state, *self.batches[0]).compile())[0],
            "compute": time_call(lambda: self.metric.compute(state))[0],
        }


def list_interfaces(job: DetectionJob, device: str) -> list[Implementation]:
    return [
        Implementation(NUMPY, partial(_prepare_numpy, job), tolerance=1e-10),
        Implementation(TORCH, partial(_prepare_torch, job, device, padded=False)),
        Implementation(TORCH_PADDED, partial(_prepare_torch, job, device, padded=True)),
        # In float32, a few IoUs of a large workload round across a threshold.
        Implementation(JAX, partial(JaxEpoch, job), tolerance=1e-4),
    ]


def list_flat_table_interfaces(job: DetectionJob, device: str) -> list[Implementation]:
    def prepare_numpy() -> TimedCall:
        tables = job.make_flat_tables()
        return lambda: job.extract_summary(am.mean_average_precision(*tables, **job.settings))

    def prepare_torch() -> TimedCall:
        from arraymetrics.torch import MeanAveragePrecision

        tables = to_library(job.make_flat_tables(), "torch", device)

        def compute_summary() -> list:
            metric = MeanAveragePrecision(**job.settings).to(device)
            metric.update(*tables)
            return job.extract_summary(metric.compute())

        return compute_summary

    return [
        Implementation(f"{NUMPY}, flat table", prepare_numpy, tolerance=1e-10),
        Implementation(f"{TORCH}, flat table", prepare_torch),
    ]


def time_jax_phases(
    suite: str, workload: str, job: DetectionJob, options: Options
) -> Iterator[Row]:
    """Yield the durations of compilation, of one `update` and of `compute`."""
    if not options.is_selected(JAX):
        return
    try:
        epoch = JaxEpoch(job)
    except ModuleNotFoundError:
        return  # `run_benchmark` has already reported JAX as absent
    compile_seconds = epoch.time_compilation()
    note = ", ".join(f"{method} {seconds:.1f} s" for method, seconds in compile_seconds.items())
    yield Row(suite, workload, f"{JAX}: compiling", sum(compile_seconds.values()), note=note)

    compute = partial(epoch.metric.compute, epoch.run_updates())
    phases = [
        Implementation(f"{JAX}: one step", lambda: epoch.run_updates, tolerance=None),
        Implementation(f"{JAX}: compute", lambda: compute, tolerance=None),
    ]
    unfiltered = replace(options, implementations=())
    updates_row, compute_row = run_benchmark(suite, workload, phases, unfiltered)
    step_seconds = updates_row.value / len(epoch.batches)
    yield replace(updates_row, value=step_seconds, note=f"{job.batch_size} images")
    yield compute_row
