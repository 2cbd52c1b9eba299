"""The program of each rank in the one job that `test_ranks.py` starts for all frameworks."""

import datetime
import logging
import os
import sys
import warnings
from pathlib import Path

from torch import distributed

from tests.frameworks import lightning_ranks, sharding_ranks
from tests.processes import run_scenarios

SCENARIOS = lightning_ranks.SCENARIOS | sharding_ranks.SCENARIOS

if __name__ == "__main__":
    rank, world_size, directory = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    # As under torchrun, so that the frameworks join this job and start no further processes.
    os.environ |= dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
    os.environ |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(world_size))
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "HF_HUB_OFFLINE": "1"}
    store, timeout = (directory / "store").as_uri(), datetime.timedelta(seconds=60)
    distributed.init_process_group("gloo", store, timeout, world_size=world_size, rank=rank)
    run_scenarios(SCENARIOS, rank, directory)
    distributed.destroy_process_group()
