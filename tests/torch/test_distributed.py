"""One gloo job of three ranks runs all the scenarios of `ranks.py`. Lightning's tests have two."""

import pytest

from tests.processes import assert_passed, run_ranks
from tests.torch.ranks import SCENARIOS


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return run_ranks("tests.torch.ranks", 3, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario_passes_on_every_rank(outcomes, scenario):
    assert_passed(outcomes, scenario)
