"""Lightning, accelerate, transformers and FSDP on two processes, and accelerate's padding."""

import itertools

import numpy as np
import pytest
from accelerate.data_loader import BatchSamplerShard
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

from arraymetrics.torch._loaders import describe_sharding
from tests.frameworks.ranks import SCENARIOS
from tests.processes import assert_passed, run_ranks


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return run_ranks("tests.frameworks.ranks", 2, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario_passes_on_two_processes(outcomes, scenario):
    assert_passed(outcomes, scenario)


def make_loader(splitter, size, batch_size, world_size, rank):
    if splitter == "torch":
        sampler = DistributedSampler(range(size), world_size, rank)
        return DataLoader(range(size), batch_size, sampler=sampler)
    is_split = splitter == "split_batches"
    batches = BatchSampler(range(size), batch_size * (world_size if is_split else 1), False)
    shard = BatchSamplerShard(batches, world_size, rank, split_batches=is_split)
    return DataLoader(range(size), batch_sampler=shard)


@pytest.mark.parametrize("splitter", ["torch", "accelerate", "split_batches"])
def test_the_genuine_samples_are_the_dataset_on_any_number_of_ranks(splitter):
    for size, batch_size, world_size in itertools.product(range(1, 14), (1, 2, 3), (2, 3, 5)):
        genuine_samples = []
        for rank in range(world_size):
            loader = make_loader(splitter, size, batch_size, world_size, rank)
            batches, sharding = list(loader.batch_sampler), describe_sharding(loader)
            is_genuine = sharding.mark_genuine(0)[rank]
            assert is_genuine[: sharding.last_batch_start].all()
            assert sharding.shard_size - sharding.last_batch_start == len(batches[-1])
            genuine_samples += np.concat(batches)[is_genuine].tolist()
        assert sorted(genuine_samples) == list(range(size))
