"""Categories whose skeletons differ, compared with pycocotools run on one category at a time."""

import json

import pytest

from arraymetrics.cli import main
from arraymetrics.io._coco import parsing
from tests.coco.samples import (
    SIGMAS,
    evaluate_files,
    make_random_files,
    run_pycocotools,
    truncate_keypoints,
    write_files,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

FULL_SKELETON_FILES = make_random_files(8, ["keypoints"], images=12)
GROUND_TRUTH, RESULTS = (
    FULL_SKELETON_FILES[0]
    | {"annotations": truncate_keypoints(FULL_SKELETON_FILES[0]["annotations"])},
    truncate_keypoints(FULL_SKELETON_FILES[1]),
)


def compute_expected_map(directory, sigmas):
    stats = []
    for key, category_sigmas in sigmas.items():
        annotations, results = (
            [row for row in rows if row["category_id"] == key]
            for rows in (GROUND_TRUTH["annotations"], RESULTS)
        )
        paths = write_files(directory, GROUND_TRUTH | {"annotations": annotations}, results)
        stats.append(run_pycocotools(paths, "keypoints", category_sigmas).stats[0])
    assert min(stats) > 0
    return pytest.approx(sum(stats) / len(stats), abs=1e-12)


@pytest.mark.parametrize(
    "results", [RESULTS, FULL_SKELETON_FILES[1]], ids=["per-category lengths", "one head"]
)
@pytest.mark.parametrize("pads_ground_truth", [False, True])
def test_sigmas_for_each_category(tmp_path, monkeypatch, results, pads_ground_truth):
    monkeypatch.setattr(parsing, "CHUNK_BYTES", 1)
    ground_truth = GROUND_TRUTH
    if pads_ground_truth:
        rows = [
            a | {"keypoints": (a["keypoints"] + [0] * 51)[:51]} for a in GROUND_TRUTH["annotations"]
        ]
        ground_truth, results = GROUND_TRUTH | {"annotations": rows}, FULL_SKELETON_FILES[1]
    report = evaluate_files(tmp_path, ground_truth, results, "keypoints", sigmas=SIGMAS)
    assert report.summary["map"] == compute_expected_map(tmp_path, SIGMAS)


def test_shorter_skeletons_use_a_prefix_of_common_sigmas(tmp_path):
    report = evaluate_files(tmp_path, GROUND_TRUTH, RESULTS, "keypoints", sigmas=SIGMAS[70])
    assert report.summary["map"] == compute_expected_map(
        tmp_path, {70: SIGMAS[70], 3: SIGMAS[70][:5]}
    )
    with pytest.raises(ValueError, match="the default sigmas fit only COCO's 17"):
        evaluate_files(tmp_path, GROUND_TRUTH, RESULTS, "keypoints")


def test_command_accepts_sigmas_by_id_and_name(tmp_path, capsys):
    paths = map(str, write_files(tmp_path, GROUND_TRUTH, RESULTS))
    arguments = [
        f"{key}={','.join(map(str, SIGMAS[n]))}" for key, n in (("class 3", 3), ("70", 70))
    ]
    assert main(["coco", *paths, "--json", "--iou-type", "keypoints", "--sigmas", *arguments]) == 0
    assert json.loads(capsys.readouterr().out)["map"] == compute_expected_map(tmp_path, SIGMAS)


@pytest.mark.parametrize(
    ("sigmas", "message"),
    [
        ({70: SIGMAS[70]}, r"5 keypoints for category 3 \(class 3\) but there are 0 sigmas"),
        (SIGMAS | {70: SIGMAS[3]}, "17 keypoints for category 70"),
        (SIGMAS | {4: [0.1]}, "sigmas for 4, which is no category"),
        (SIGMAS[3], r"skeletons of \[5, 17\] keypoints"),
    ],
)
def test_mismatched_sigmas_are_rejected(tmp_path, sigmas, message):
    with pytest.raises(ValueError, match=message):
        evaluate_files(tmp_path, GROUND_TRUTH, RESULTS, "keypoints", sigmas=sigmas)


def test_mixed_keypoint_counts_in_a_category_are_rejected(tmp_path):
    mismatched_fields = {"category_id": 3, "keypoints": [1, 1, 2] * 4}
    annotations = [*GROUND_TRUTH["annotations"], GROUND_TRUTH["annotations"][0] | mismatched_fields]
    for files in (
        (GROUND_TRUTH, [RESULTS[0] | mismatched_fields]),
        (GROUND_TRUTH | {"annotations": annotations}, RESULTS),
    ):
        with pytest.raises(ValueError, match="4 keypoints, but the first annotation of category 3"):
            evaluate_files(tmp_path, *files, "keypoints", sigmas=SIGMAS)
