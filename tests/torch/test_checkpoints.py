"""Saving and resuming, and the stored samples of the state format."""

import io
import json
from pathlib import Path

import pytest
import torch

from arraymetrics._core.serialization import FORMAT_VERSION
from arraymetrics.torch._metric import Metric
from tests.epochs import NAMES, STORED, assert_same, make_epoch
from tests.states.future_release import make_future_accumulator
from tests.torch.updates import EARLY, LATE, make_metric, update_metric

pytestmark = pytest.mark.cross_section

STATES_DIRECTORY = Path(__file__).parent / "states"
for_each_metric = pytest.mark.parametrize("name", NAMES)


def save_and_load_state(metric):
    metric.persistent(True)
    file = io.BytesIO()
    torch.save(metric.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=True)


@for_each_metric
def test_a_checkpoint_of_the_model_resumes_mid_epoch(name, device):
    first, second = (
        torch.nn.ModuleDict({"metric": make_metric(name)}).to(device) for _ in range(2)
    )
    update_metric(first.metric, name, EARLY, device, ids=False).persistent(True)
    checkpoint = first.state_dict()
    assert all(isinstance(value, torch.Tensor) for value in checkpoint.values())
    update_metric(second.metric, name, LATE, device, ids=False).compute()
    update_metric(second.metric, name, LATE, device, ids=False)  # loading replaces all of this
    second.load_state_dict(checkpoint)
    for value in checkpoint.values():
        value.zero_()
    for model in (first, second):
        assert_same(model.metric.compute(), make_epoch(name).compute_expected(EARLY, ids=False))
        update_metric(model.metric, name, LATE, device, ids=False)
    torch.testing.assert_close(second.metric.compute(), first.metric.compute(), rtol=0, atol=0)
    assert_same(second.metric.compute(), make_epoch(name).compute_expected(ids=False))


@for_each_metric
def test_loading_an_empty_checkpoint_clears_the_state(name, device):
    metric = update_metric(make_metric(name), name, EARLY, device)
    metric.load_state_dict(save_and_load_state(make_metric(name)))
    assert_same(
        update_metric(metric, name, LATE, device).compute(), make_epoch(name).compute_expected(LATE)
    )


def test_checkpoint_without_the_metric_leaves_it_unchanged():
    metric = update_metric(make_metric("boxes"), "boxes", EARLY)
    metric.load_state_dict({})
    assert_same(metric.compute(), make_epoch("boxes").compute_expected(EARLY))


@pytest.mark.parametrize(
    ("name", "other_name", "settings", "setting_name"),
    [
        ("boxes", "boxes", {"iou_thresholds": [0.5]}, "iou_thresholds"),
        ("boxes", "boxes", {"max_detection_thresholds": [1, 10, 50]}, "max_detection_thresholds"),
        ("boxes", "masks", {}, "iou_type"),
        ("keypoints", "keypoints", {"sigmas": [0.5] * 3}, "sigmas"),
        ("ocr", "ocr", {"crop_targets": True}, "crop_targets"),
        ("cer", "cer", {"alphabet": "cba "}, "alphabet"),
        ("cer", "wer", {}, "metric"),
    ],
)
def test_state_with_different_settings_is_rejected(name, other_name, settings, setting_name):
    metric = update_metric(make_metric(name), name, EARLY)
    other = update_metric(make_metric(other_name, **settings), other_name, LATE)
    with pytest.raises(ValueError, match=f"other settings.*{setting_name}"):
        metric.load_state_dict(save_and_load_state(other))
    with pytest.raises(ValueError, match=f"other settings.*{setting_name}"):
        metric.merge_state(other)
    assert_same(metric.compute(), make_epoch(name).compute_expected(EARLY))


def make_rank_checkpoint(rank, name, rows, monkeypatch):
    """Return the checkpoint that `rank` would save in a job of two ranks."""
    with monkeypatch.context() as patch:
        patch.setattr(Metric, "_identify_shard", lambda _: (rank, 2))
        return save_and_load_state(update_metric(make_metric(name), name, rows))


@pytest.mark.parametrize("name", ["boxes", "cer"])
def test_one_process_needs_the_checkpoints_of_all_ranks(name, monkeypatch):
    metric = make_metric(name)
    metric.load_state_dict(make_rank_checkpoint(1, name, LATE, monkeypatch))
    with pytest.raises(ValueError, match="batches of rank 0 are lost"):
        metric.compute()
    metric.merge_state(make_rank_checkpoint(0, name, EARLY, monkeypatch))
    assert_same(metric.compute(), make_epoch(name).compute_expected())
    local_metric = make_metric(name, sync_on_compute=False)
    local_metric.load_state_dict(make_rank_checkpoint(1, name, LATE, monkeypatch))
    assert_same(local_metric.compute(), make_epoch(name).compute_expected(LATE))


def test_newer_format_version_is_rejected():
    state = save_and_load_state(make_metric("boxes"))
    fingerprint = json.loads(bytes(state["stamp"].tolist())) | {"format": FORMAT_VERSION + 1}
    state["stamp"] = torch.tensor(list(json.dumps(fingerprint).encode()), dtype=torch.uint8)
    with pytest.raises(ValueError, match=f"format version {FORMAT_VERSION + 1}"):
        make_metric("boxes").load_state_dict(state)


@pytest.mark.parametrize("missing_key", ["stamp", "detections_score"])
def test_state_with_a_missing_key_is_rejected(missing_key):
    state = save_and_load_state(update_metric(make_metric("boxes"), "boxes", EARLY))
    del state[missing_key]
    with pytest.raises(ValueError, match=missing_key):
        make_metric("boxes").load_state_dict(state)


@pytest.mark.parametrize(("name", "version"), STORED)
def test_a_stored_sample_resumes(name, version, device):
    """Each file is the `state_dict` of the metric `name` after the samples in `EARLY`."""
    stored = torch.load(STATES_DIRECTORY / f"{name}-v{version}.pt", weights_only=True)
    assert json.loads(bytes(stored["stamp"].tolist()))["format"] == version
    metric = make_metric(name).to(device)
    metric.load_state_dict(stored)
    assert_same(metric.compute(), make_epoch(name).compute_expected(EARLY))
    update_metric(metric, name, LATE, device)
    if make_epoch(name).is_detection:  # the stored images must still be detected as duplicates
        update_metric(metric, name, EARLY, device)
    assert_same(metric.compute(), make_epoch(name).compute_expected())


def test_a_version_1_sample_keeps_its_deferred_errors():
    stored, metric = (
        torch.load(STATES_DIRECTORY / "boxes-v1.pt", weights_only=True),
        make_metric("boxes"),
    )
    metric.load_state_dict(stored | {"tallies_bad_targets": torch.tensor([1, 2])})
    with pytest.raises(ValueError, match="3 targets"):
        metric.compute()


@pytest.mark.parametrize("version", [1, 2])
def test_a_new_setting_counter_and_column_need_only_their_defaults(version):
    stored = torch.load(STATES_DIRECTORY / f"boxes-v{version}.pt", weights_only=True)
    metric = Metric(make_future_accumulator(make_metric("boxes").accumulator))
    metric.load_state_dict(dict(stored))
    counts = {"old_images": len(EARLY), "new_images": len(LATE)}
    assert_same(
        update_metric(metric, "boxes", LATE).compute(),
        make_epoch("boxes").compute_expected() | counts,
    )
    with pytest.raises(ValueError, match=r"bonus is unset there and 1\.0 here"):
        Metric(
            make_future_accumulator(make_metric("boxes").accumulator, bonus=1.0)
        ).load_state_dict(stored)
