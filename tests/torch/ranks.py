"""The scenarios that each rank of a gloo job runs. `test_distributed.py` starts the job."""

import datetime
import functools
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import distributed
from torch.utils.data import DistributedSampler
from torchmetrics import MetricCollection

from arraymetrics.torch import EvaluationSampler, MeanAveragePrecision
from tests.coco.samples import assert_same_evaluation
from tests.detection.factories import BOX_A, FAR_BOX, make_preds, make_targets
from tests.epochs import DETECTION, EXTRA_DETECTION, EXTRA_NAMES, NAMES, assert_same, make_epoch
from tests.processes import run_scenarios
from tests.torch import coco_reference
from tests.torch.test_collections import NODE, BoxMetric
from tests.torch.updates import (
    ALL,
    EARLY,
    LATE,
    make_batch,
    make_metric,
    run_forward,
    to_tensors,
    update_metric,
)

SCENARIOS = {}


def register_scenario(*names):
    """Add the decorated function to `SCENARIOS`, once per argument in `names` if there are any."""

    def register_function(function):
        for name in names:
            SCENARIOS[f"{function.__name__}-{name}"] = functools.partial(function, name)
        if not names:
            SCENARIOS[function.__name__] = function
        return function

    return register_function


def get_rank():
    return distributed.get_rank()


def select_shard(rows=ALL):
    """Return this rank's contiguous shard of `rows`. The shards have unequal lengths."""
    boundaries = [0, 3, len(rows)] if distributed.get_world_size() == 2 else [0, 9, 11, len(rows)]
    return rows[boundaries[get_rank()] : boundaries[get_rank() + 1]]


def assert_equals_single_process(result, name, rows=ALL, ids=True):
    single_process = update_metric(
        make_metric(name, sync_on_compute=False), name, rows, ids=ids
    ).compute()
    torch.testing.assert_close(result, single_process, rtol=0, atol=0)
    assert_same(result, make_epoch(name).compute_expected(rows, ids))


@register_scenario(*NAMES, *EXTRA_NAMES)
def check_uneven_shards(name):
    metric = update_metric(make_metric(name), name, select_shard(), ids=False)
    assert_equals_single_process(metric.compute(), name, ids=False)


@register_scenario(*NAMES, *EXTRA_NAMES)
def check_empty_ranks_and_update_after_compute(name):
    metric = update_metric(make_metric(name), name, EARLY if get_rank() == 1 else [])
    assert_equals_single_process(metric.compute(), name, EARLY)
    update_metric(metric, name, LATE if get_rank() == 0 else [])
    assert_equals_single_process(metric.compute(), name)


@register_scenario()
def check_all_ranks_empty():
    assert make_metric("boxes").compute()["map"] == -1
    assert make_metric("cer").compute().isnan()


@register_scenario(*DETECTION, *EXTRA_DETECTION)
def check_sampler_duplicates_count_once(name):
    rows = list(DistributedSampler(ALL, shuffle=True))
    assert len(rows) * distributed.get_world_size() > len(ALL)
    assert_equals_single_process(update_metric(make_metric(name), name, rows).compute(), name)


@register_scenario("boxes", "cer")
def check_evaluation_sampler_needs_no_ids(name):
    metric = update_metric(make_metric(name), name, list(EvaluationSampler(ALL)), ids=False)
    assert_equals_single_process(metric.compute(), name, ids=False)


@register_scenario()
def check_extended_summary():
    metric = update_metric(
        make_metric("boxes", extended_summary=True), "boxes", select_shard(ALL[::-1])
    )
    single_process = update_metric(
        make_metric("boxes", extended_summary=True, sync_on_compute=False), "boxes", ALL
    )
    torch.testing.assert_close(metric.compute(), single_process.compute(), rtol=0, atol=0)


@register_scenario()
def check_known_values():
    def compute_map(*preds_by_rank):
        metric = MeanAveragePrecision()
        for preds in preds_by_rank[get_rank()] if get_rank() < len(preds_by_rank) else []:
            metric.update(*to_tensors([preds], [make_targets([BOX_A])]))
        return metric.compute()["map"].item()

    assert compute_map([make_preds([BOX_A])] * 2, [make_preds([FAR_BOX], 0.5)]) == pytest.approx(
        0.663366, abs=1e-6
    )
    assert compute_map([make_preds([BOX_A]), make_preds()], []) == pytest.approx(0.504950, abs=1e-6)


@register_scenario(*NAMES)
def check_collective_count_is_independent_of_data(name):
    def count_collectives(rows, size):
        group = distributed.group.WORLD
        before = group._get_sequence_number_for_group()
        metric = update_metric(make_metric(name), name, rows, size=size)
        assert group._get_sequence_number_for_group() == before
        metric.compute()
        return group._get_sequence_number_for_group() - before

    assert (
        0
        < count_collectives([], 1)
        == count_collectives(select_shard(), 1)
        == count_collectives(ALL, 20)
        <= 3
    )


@register_scenario(*DETECTION)
def check_only_compact_records_are_sent(name):
    def count_bytes_sent(rows):
        with mock.patch.object(distributed, "all_gather", wraps=distributed.all_gather) as gather:
            update_metric(make_metric(name), name, rows).compute()
        return sum(call.args[1].nbytes for call in gather.call_args_list)

    object_count = sum(
        (inputs["labels"] >= 0).sum() for inputs in make_epoch(name).get_batch(ALL)[:2]
    )
    assert (
        0
        < count_bytes_sent(ALL) - count_bytes_sent([])
        < 32 * object_count * (2 if name == "masks" else 1)
    )


@register_scenario("boxes", "masks", "ocr", *EXTRA_NAMES)
def check_forward_syncs_only_on_request(name):
    local, synced = make_metric(name), make_metric(name, dist_sync_on_step=True)
    for rows in (EARLY, LATE):
        assert_same(
            run_forward(synced, name, select_shard(rows)), make_epoch(name).compute_expected(rows)
        )
        single_process = update_metric(
            make_metric(name, sync_on_compute=False), name, select_shard(rows)
        )
        assert_same(run_forward(local, name, select_shard(rows)), single_process.compute())
    assert_equals_single_process(local.compute(), name)
    assert_equals_single_process(synced.compute(), name)


@register_scenario()
def check_synced_forward_with_empty_batches():
    metric = make_metric("boxes", dist_sync_on_step=True, compute_on_cpu=True)
    preds, target, _ = make_batch("boxes", ALL if get_rank() == 1 else [])
    assert_equals_single_process(metric(preds, target), "boxes", ids=False)
    assert_equals_single_process(metric.compute(), "boxes", ids=False)


@register_scenario()
def check_invalid_box_raises_on_all_ranks():
    metric = update_metric(make_metric("boxes"), "boxes", select_shard(), ids=False)
    if get_rank() == 1:
        metric.update(*to_tensors([make_preds([BOX_A])], [make_targets([[10, 10, 0, 0]])]))
    for call in (metric.compute, metric.compute, metric.report):
        with pytest.raises(ValueError, match=r"1 targets .* inverted box"):
            call()
    if get_rank() == 1:  # the other ranks keep their batches, and none of this rank's
        metric.reset()
        update_metric(metric, "boxes", select_shard(), ids=False)
    assert_equals_single_process(metric.compute(), "boxes", ids=False)


@register_scenario()
def check_invalid_text_raises_on_all_ranks():
    metric = make_metric("cer", alphabet=None)
    metric.update(torch.eye(3)[None], torch.tensor([[1, 7 if get_rank() == 1 else 2]]))
    with pytest.raises(ValueError, match="class"):
        metric.compute()


@register_scenario()
def check_warning_as_error_raises_on_all_ranks():
    metric = make_metric("boxes", max_detection_thresholds=[1, 2])
    preds, target, _ = to_tensors(
        *make_epoch("boxes").get_batch(ALL if get_rank() == 1 else [], ids=False)
    )
    metric.update(preds, target)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(UserWarning, match="more than 2"):
            metric.compute()


@register_scenario()
def check_partial_image_ids_raise_on_all_ranks():
    with pytest.raises(ValueError, match="only some updates"):
        update_metric(make_metric("boxes"), "boxes", select_shard(), ids=get_rank() == 0).compute()


@register_scenario()
def check_different_settings_raise_on_all_ranks():
    metric = make_metric("boxes", average="micro" if get_rank() == 1 else "macro")
    with pytest.raises(ValueError, match="other settings: average"):
        update_metric(metric, "boxes", select_shard()).compute()


@register_scenario()
def check_collection_with_empty_ranks():
    members = {
        "a": make_metric("boxes"),
        "b": make_metric("boxes"),
        "c": make_metric("boxes", average="micro"),
    }
    result = update_metric(
        MetricCollection(members), "boxes", ALL if get_rank() == 1 else []
    ).compute()
    for member, average in {"a": "macro", "b": "macro", "c": "micro"}.items():
        assert_same(
            result[f"{member}_map"], make_epoch("boxes").compute_expected(average=average)["map"]
        )


@register_scenario()
def check_subclass_states_are_synchronized():
    metric = update_metric(BoxMetric(node=NODE), "boxes", select_shard(), ids=False)
    assert_same(metric.compute()[0], make_epoch("boxes").compute_expected(ids=False)["map"])
    with metric.sync_context():
        assert metric.images == metric.sizes.sum() == len(ALL)
    assert metric.images == len(select_shard())


@register_scenario()
def check_process_subgroups():
    groups = [
        distributed.new_group(ranks) for ranks in ([0], range(1, distributed.get_world_size()))
    ]
    metric = update_metric(
        make_metric("boxes", process_group=groups[get_rank() > 0]), "boxes", select_shard()
    )
    first = len(select_shard()) if get_rank() == 0 else {2: 3, 3: 9}[distributed.get_world_size()]
    assert_equals_single_process(
        metric.compute(), "boxes", ALL[first:] if get_rank() else ALL[:first]
    )


def resume_metric(name, state):
    metric = make_metric(name)
    metric.persistent(True)
    metric.load_state_dict(state, strict=False)
    return metric


@register_scenario("boxes", "wer", *EXTRA_NAMES)
def check_per_rank_and_global_checkpoints(name):
    metric = update_metric(make_metric(name), name, select_shard(EARLY))
    metric.persistent(True)
    with metric.sync_context():
        global_state = metric.state_dict()
    for state in (metric.state_dict(), global_state if get_rank() == 0 else {}, global_state):
        assert_equals_single_process(
            update_metric(resume_metric(name, state), name, select_shard(LATE)).compute(), name
        )
        resumed_twice = resume_metric(
            name, update_metric(resume_metric(name, state), name, select_shard(LATE)).state_dict()
        )
        assert_equals_single_process(resumed_twice.compute(), name)


@register_scenario("boxes", "wer", "semantic")
def check_rank_0_checkpoint_on_all_ranks_raises(name):
    state = [update_metric(resume_metric(name, {}), name, select_shard(EARLY)).state_dict()]
    distributed.broadcast_object_list(state)
    metric = resume_metric(name, state[0])
    run_forward(metric, name, select_shard(LATE))
    with pytest.raises(ValueError, match=r"checkpoint of rank 0 .* batches of rank 1"):
        metric.compute()
    metric.reset()
    assert_equals_single_process(update_metric(metric, name, select_shard()).compute(), name)


@register_scenario()
def check_global_checkpoint_keeps_large_counts_exact():
    metric = resume_metric("cer", {})
    metric.errors = torch.tensor(2**40 + 1)
    with metric.sync_context():
        total, global_state = metric.errors, metric.state_dict()
    metric = resume_metric("cer", global_state)
    metric.update(["a"], ["b"])
    with metric.sync_context():
        assert metric.errors == total + distributed.get_world_size()


@register_scenario()
def check_format_1_checkpoint_on_all_ranks_warns():
    state = torch.load(Path(__file__).parent / "states" / "cer-v1.pt", weights_only=True)
    with pytest.warns(UserWarning, match="equal states"):
        resume_metric("cer", state).compute()


@register_scenario()
def check_global_report_and_single_rank_plot():
    import matplotlib as mpl

    mpl.use("agg")
    metric = update_metric(make_metric("boxes"), "boxes", select_shard())
    single_process = update_metric(make_metric("boxes", sync_on_compute=False), "boxes", ALL)
    assert str(metric.report()) == str(single_process.report())
    assert_equals_single_process(metric.compute(), "boxes")
    if get_rank() == 0:
        assert metric.plot()[1].lines


@register_scenario("overlapping", "single rank")
def check_coco_evaluator_counts_each_image_once(shards):
    ground_truth, outputs = coco_reference.make_dataset()
    evaluator, ids = coco_reference.make_evaluator(ground_truth, ["bbox", "segm"]), list(outputs)
    for key in (
        ids[2 * get_rank() : 2 * get_rank() + 6]
        if shards == "overlapping"
        else ids * (get_rank() == 1)
    ):
        evaluator.update({key: outputs[key]})
    coco_reference.finish_evaluation(evaluator)
    for iou_type, actual in evaluator.coco_eval.items():
        assert_same_evaluation(
            actual, coco_reference.evaluate_reference(ground_truth, outputs, iou_type)
        )


if __name__ == "__main__":
    rank, world_size, job_directory = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "The ``compute`` method")
    distributed.init_process_group(
        "gloo",
        (job_directory / "store").as_uri(),
        datetime.timedelta(seconds=60),
        world_size=world_size,
        rank=rank,
    )
    run_scenarios(SCENARIOS, rank, job_directory)
    distributed.destroy_process_group()
