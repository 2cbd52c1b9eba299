"""Saved states of each format version, and their compatibility with a future release.

The keys of saved states are string literals here, so that a changed constant fails these tests.
"""

import jax
import numpy as np
import pytest

from arraymetrics.jax._metric import Metric
from tests.epochs import STORED, assert_same, make_epoch
from tests.jax.updates import (
    CAPACITY,
    EARLY,
    LATE,
    load_saved_state,
    make_batches,
    make_metric,
    stack_trees,
    update_metric,
)
from tests.states.future_release import make_future_accumulator

pytestmark = pytest.mark.cross_section


@pytest.mark.parametrize(("name", "version"), STORED)
def test_a_saved_state_resumes(name, version):
    metric, saved = make_metric(name), load_saved_state(name, version)
    assert saved["stamp"][0] == version
    state = metric.upgrade(saved)
    assert jax.tree.map(jax.typeof, state) == jax.tree.map(jax.typeof, metric.init())
    assert_same(metric.compute(state), make_epoch(name).compute_expected(EARLY))
    state = update_metric(metric, name, LATE, state)
    if make_epoch(name).is_detection:  # the saved images must still be recognized as duplicates
        state = update_metric(metric, name, EARLY, state)
    assert_same(metric.compute(state), make_epoch(name).compute_expected())


@pytest.mark.parametrize("name", ["boxes", "cer"])
def test_a_version_1_state_raises_an_error_that_names_upgrade(name):
    metric = make_metric(name)
    for call in (metric.compute, lambda state: update_metric(metric, name, LATE, state)):
        with pytest.raises(ValueError, match=r"metric\.upgrade"):
            call(load_saved_state(name, 1))


@pytest.mark.parametrize("name", ["boxes", "cer"])
def test_upgrade_keeps_the_counters_of_each_device(name):
    metric, saved = make_metric(name), load_saved_state(name, 1)
    single_counts = metric.counts(metric.upgrade(saved))
    reduced_counts = metric.counts(metric.reduce(metric.upgrade(stack_trees([saved, saved]))))
    assert reduced_counts == {key: 2 * count for key, count in single_counts.items()}
    assert single_counts["images_with_ids" if name == "boxes" else "texts"] == len(EARLY)


def test_upgrade_keeps_a_deferred_error():
    saved = load_saved_state("boxes", 1)
    saved["tallies"]["bad_targets"] = np.int32([3])
    with pytest.raises(ValueError, match="3 targets"):
        make_metric("boxes").compute(make_metric("boxes").upgrade(saved))


@pytest.mark.parametrize(("name", "other"), [("cer", "wer"), ("boxes", "keypoints")])
def test_upgrade_rejects_the_state_of_another_metric(name, other):
    with pytest.raises(ValueError, match="other settings"):
        make_metric(name).upgrade(load_saved_state(other, 1))


def test_a_new_setting_counter_and_column_need_only_their_defaults():
    metric = Metric(make_future_accumulator(make_metric("boxes").accumulator), CAPACITY)
    with pytest.raises(ValueError, match=r"metric\.upgrade"):
        metric.compute(load_saved_state("boxes", 2))
    for version in (1, 2):
        state = metric.upgrade(load_saved_state("boxes", version))
        for preds, target, keywords in make_batches("boxes", LATE):
            state = metric.update(state, preds, target, **keywords)
        counts = {"old_images": len(EARLY), "new_images": len(LATE)}
        assert_same(metric.compute(state), make_epoch("boxes").compute_expected() | counts)
    with pytest.raises(ValueError, match="other settings"):
        Metric(make_future_accumulator(make_metric("boxes").accumulator, bonus=1.0)).upgrade(
            load_saved_state("boxes", 2)
        )
