"""The scenarios that each process of a `jax.distributed` job runs. `test_devices.py` starts it."""

import functools
import sys
from pathlib import Path

import jax
import pytest
from jax.sharding import AxisType

from tests.epochs import EXTRA_NAMES, TEXT, assert_same, make_epoch
from tests.jax.steps import (
    SHARDED,
    make_mesh,
    make_shard_map_step,
    make_sharded_jit_step,
    put_on_mesh,
)
from tests.jax.updates import ALL, CAPACITY, make_batches, make_metric
from tests.processes import run_scenarios

DEVICES_PER_PROCESS = 2


@functools.cache
def get_mesh():
    return make_mesh(AxisType.Explicit)


def run_steps(step, state, inputs):
    return functools.reduce(step, put_on_mesh(inputs, get_mesh(), SHARDED), state)


def check_sharded_jit(name):
    metric = make_metric(name)
    state = run_steps(*make_sharded_jit_step(metric, get_mesh()), make_batches(name))
    assert_same(metric.compute(state), make_epoch(name).compute_expected())


def check_shard_map(name):
    # The reduced state then has `CAPACITY` rows, so that `compute` is compiled only once.
    settings = {"capacity": CAPACITY // get_mesh().size} if make_epoch(name).is_detection else {}
    metric = make_metric(name, **settings)
    step, states = make_shard_map_step(metric, get_mesh())
    states = run_steps(step, states, make_batches(name))
    assert not states["stamp"].is_fully_addressable
    assert_same(
        make_metric(name).compute(metric.reduce(states)), make_epoch(name).compute_expected()
    )
    if name == "boxes":  # an invalid label in the first process's shard raises in both processes
        invalid_batches = make_batches(name, ALL[:1])
        _, target, _ = invalid_batches[0]
        target["labels"][0] = 99
        with pytest.raises(ValueError, match="num_classes"):
            make_metric(name).compute(metric.reduce(run_steps(step, states, invalid_batches)))


SCENARIOS = {
    f"{function.__name__}-{name}": functools.partial(function, name)
    for function, extra_names in {check_sharded_jit: (), check_shard_map: EXTRA_NAMES}.items()
    for name in ("boxes", *TEXT, *extra_names)
}

if __name__ == "__main__":
    rank, world_size, directory, port = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", DEVICES_PER_PROCESS)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        int(world_size),
        int(rank),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    run_scenarios(SCENARIOS, int(rank), Path(directory))
    jax.distributed.shutdown()
