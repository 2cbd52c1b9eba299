"""A sampler for evaluation on several processes."""

from collections.abc import Iterator, Sized

import torch
from torch.utils.data import DistributedSampler

from arraymetrics.torch._distributed import get_rank_and_world_size
from arraymetrics.torch._loaders import is_called_by_accelerate


class EvaluationSampler(DistributedSampler[int]):
    """A `DistributedSampler` that gives each sample to exactly one rank.

    Each rank gets a contiguous shard, so tied scores are ordered as in a single process. Shard
    sizes differ by up to one sample, so one rank may have one batch more than another: do not use
    it for training or with FSDP. Lightning does not replace it with its own sampler. In a loader
    that accelerate has prepared it yields all samples, because accelerate splits them itself.

    Args:
        dataset: The dataset to sample from.
        num_replicas: The number of ranks. By default that of the process group at the time of
            use, so the sampler may be created before the group starts. Without a group it is 1.
        rank: The rank of this process, by default in the same group.
        shuffle: Whether to shuffle before the split, differently after each `set_epoch`.
        seed: The seed for shuffling. It must be the same on all ranks.

    Examples:
        >>> from arraymetrics.torch import EvaluationSampler
        >>> [list(EvaluationSampler(range(3), num_replicas=2, rank=rank)) for rank in (0, 1)]
        [[0, 1], [2]]
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
    ) -> None:
        # Skip the base constructor, which requires a process group and rounds the shard size up.
        self.dataset, self.shuffle, self.seed = dataset, shuffle, seed  # type: ignore[assignment]
        self.epoch, self.drop_last = 0, False
        self._num_replicas, self._rank = num_replicas, rank

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        """The number of ranks."""
        return get_rank_and_world_size()[1] if self._num_replicas is None else self._num_replicas

    @property
    def rank(self) -> int:  # type: ignore[override]
        """The rank of this process."""
        return get_rank_and_world_size()[0] if self._rank is None else self._rank

    @property
    def total_size(self) -> int:  # type: ignore[override]
        """The number of samples of all ranks."""
        return len(self.dataset)  # type: ignore[arg-type]

    @property
    def num_samples(self) -> int:  # type: ignore[override]
        """The number of samples of this rank."""
        return len(self._compute_shard())

    def __iter__(self) -> Iterator[int]:
        shard = self._compute_shard()
        if not self.shuffle:
            return iter(shard)
        generator = torch.Generator().manual_seed(self.seed + self.epoch)
        permutation = torch.randperm(self.total_size, generator=generator)
        return iter(permutation[shard.start : shard.stop].tolist())

    def _compute_shard(self) -> range:
        """Return this rank's indices. The first `remainder` ranks get one extra sample."""
        rank, world_size = self.rank, self.num_replicas
        if not 0 <= rank < world_size:
            raise ValueError(f"`rank` must be from 0 to {world_size - 1}, got {rank}.")
        if is_called_by_accelerate():
            return range(self.total_size)
        min_size, remainder = divmod(self.total_size, world_size)
        start = rank * min_size + min(rank, remainder)
        return range(start, start + min_size + (rank < remainder))
