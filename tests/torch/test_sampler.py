"""`EvaluationSampler` without a process group. `ranks.py` tests it with one."""

import pytest
from torch.utils.data import DataLoader

from arraymetrics.torch import EvaluationSampler


@pytest.mark.parametrize("sample_count", [0, 2, 3, 11])
def test_shards_partition_the_dataset_in_order(sample_count):
    samplers = [EvaluationSampler(range(sample_count), 3, rank) for rank in range(3)]
    shards = [list(sampler) for sampler in samplers]
    assert [sample for shard in shards for sample in shard] == list(range(sample_count))
    assert [len(sampler) for sampler in samplers] == [len(shard) for shard in shards]
    assert len(shards[0]) - len(shards[-1]) in (0, 1)


def test_shuffling_is_the_same_on_all_ranks_and_new_in_each_epoch():
    def list_sample_order(epoch):
        samplers = [EvaluationSampler(range(11), 3, rank, shuffle=True) for rank in range(3)]
        for sampler in samplers:
            sampler.set_epoch(epoch)
        return [sample for sampler in samplers for sample in sampler]

    assert list_sample_order(0) == list_sample_order(0) != list_sample_order(1)
    assert sorted(list_sample_order(0)) == sorted(list_sample_order(1)) == list(range(11))


def test_single_process_gets_all_samples():
    loader = DataLoader(range(3), 2, sampler=EvaluationSampler(range(3)))
    assert [batch.tolist() for batch in loader] == [[0, 1], [2]]


def test_rank_out_of_range_is_rejected():
    with pytest.raises(ValueError, match="from 0 to 1, got 2"):
        list(EvaluationSampler(range(3), 2, 2))
