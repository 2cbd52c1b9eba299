"""The output and the one-line error messages of `arraymetrics coco`."""

import gzip
import io
import json
import os
import subprocess
import sys

import pytest

from arraymetrics._core import progress
from arraymetrics.cli import main
from arraymetrics.io._coco import content as coco_content
from arraymetrics.io._coco import parsing
from tests.coco.samples import (
    SMALL_MAP,
    encode_compressed_rle,
    make_small_files,
    omit_keys,
    write_files,
)

pytestmark = pytest.mark.cross_section

GROUND_TRUTH, RESULTS = make_small_files()
TRIANGLE = [[0, 0, 9, 0, 9, 9]]
RLE = encode_compressed_rle(TRIANGLE, (50, 60))
GROUND_TRUTH_WITH_POLYGONS = GROUND_TRUTH | {
    "annotations": [
        annotation | {"segmentation": TRIANGLE} for annotation in GROUND_TRUTH["annotations"]
    ]
}


@pytest.fixture
def run_coco(tmp_path, capsys):
    """A function that runs the command on two files, and returns status, stdout and stderr."""

    def run_main(ground_truth, results, *options):
        status = main(
            ["coco", *map(str, [*write_files(tmp_path, ground_truth, results), *options])]
        )
        return status, *capsys.readouterr()

    return run_main


def assert_rejected(outcome, message):
    status, stdout, stderr = outcome
    assert (status, stdout, stderr.count("\n")) == (1, "", 1)
    assert stderr.startswith("arraymetrics: error: ")
    assert message in stderr


def replace_in_last_result(**fields):
    return [*RESULTS[:2], RESULTS[2] | fields]


def make_single_annotation_file(**fields):
    return GROUND_TRUTH | {"annotations": [GROUND_TRUTH["annotations"][0] | fields]}


def test_summary_and_per_class_tables(run_coco):
    status, summary, stderr = run_coco(GROUND_TRUTH, RESULTS)
    assert (status, stderr, len(summary.splitlines())) == (0, "", 15)
    assert f"\nmap         {SMALL_MAP:.3f}" in summary
    detailed = run_coco(GROUND_TRUTH, RESULTS, "--per-class")[1]
    assert detailed.startswith(summary)
    assert "\ndog          1  0.500" in detailed


def test_json_per_class(run_coco):
    ground_truth = GROUND_TRUTH | {"categories": [*GROUND_TRUTH["categories"], {"id": 7}]}
    result = json.loads(
        run_coco(ground_truth, RESULTS, "--json", "--per-class", "--max-dets", "5", "300")[1]
    )
    assert result["map"] == pytest.approx(SMALL_MAP)
    assert (result["classes"], result["class_names"]) == ([1, 2, 7], ["cat", "dog", "7"])
    assert result["mar_300_per_class"] == [0.5, 1, -1]
    assert result["best_score_per_class"] == [0.9, 0.6, None]


@pytest.mark.parametrize(("name", "magic_bytes"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF")])
def test_plot_format_follows_the_suffix(run_coco, tmp_path, name, magic_bytes):
    status, stdout, stderr = run_coco(GROUND_TRUTH, RESULTS, "--json", "--plot", tmp_path / name)
    assert (status, stderr, json.loads(stdout)["map_medium"]) == (0, "", 1)
    assert (tmp_path / name).read_bytes().startswith(magic_bytes)


@pytest.mark.parametrize(
    ("name", "message"), [("plot.json", "suffix"), ("no/a.png", "does not exist")]
)
def test_invalid_plot_path_is_rejected_before_reading(run_coco, tmp_path, name, message):
    assert_rejected(run_coco(GROUND_TRUTH, b"", "--plot", tmp_path / name), message)


def append_entry(key, **entry):
    return GROUND_TRUTH | {key: [*GROUND_TRUTH[key], entry]}


GROUND_TRUTH_WITH_FILE_NAMES = GROUND_TRUTH | {
    "images": [
        {"id": image_id, "file_name": name}
        for image_id, name in enumerate(["a.png", "x/b.png", "y/b.png"])
    ]
}
GROUND_TRUTH_WITH_SCORES = GROUND_TRUTH | {"annotations": RESULTS}
# The ground truth and results, by a fragment of the expected error message.
INVALID_FILES = {
    "result 2 (on image 9) is on an unknown image": (
        GROUND_TRUTH,
        replace_in_last_result(image_id=9),
    ),
    "(on image '\\x1b\\n') is on an unknown image": (
        GROUND_TRUTH,
        replace_in_last_result(image_id="\x1b\n"),
    ),
    "1 results have an unknown category (0). The predicted labels look shifted": (
        GROUND_TRUTH,
        [result | {"category_id": result["category_id"] - 1} for result in RESULTS],
    ),
    "no such file name, as other results give": (
        GROUND_TRUTH_WITH_FILE_NAMES,
        replace_in_last_result(image_id="a"),
    ),
    "a file name that several images share": (
        GROUND_TRUTH_WITH_FILE_NAMES,
        replace_in_last_result(image_id="b"),
    ),
    "image id 1 twice, with the `file_name` '1.png' and '3.png'": (
        append_entry("images", id=1, file_name="3.png"),
        RESULTS,
    ),
    "image id 1 twice, with the `height`": (append_entry("images", id=1, height=9), RESULTS),
    "category id 2 twice, with the `name`": (append_entry("categories", id=2, name="cow"), RESULTS),
    "truncated or corrupt gzip file": (
        GROUND_TRUTH,
        gzip.compress(json.dumps(RESULTS).encode())[:-9],
    ),
    "not a COCO data set. Are the files swapped?": (RESULTS, GROUND_TRUTH),
    "gt.json has. Are the files swapped?": (GROUND_TRUTH_WITH_SCORES, GROUND_TRUTH),
    "ground truth needs. Are the files swapped?": ({"annotations": RESULTS}, GROUND_TRUTH),
    "result 0 (on image 1) has no `score`": (GROUND_TRUTH, GROUND_TRUTH),
    "result 2 (on image 1) has no `score`": (GROUND_TRUTH, replace_in_last_result(score=None)),
    "results.json is truncated": (GROUND_TRUTH, json.dumps(RESULTS).encode()[:-1]),
    "gt.json is truncated": (json.dumps(GROUND_TRUTH).encode()[:200], RESULTS),
    "results.json is empty": (GROUND_TRUTH, b"\n"),
    "results.json is not valid UTF-8 JSON": (GROUND_TRUTH, b"image,score\n1,0.5"),
    "gt.json is not valid UTF-8 JSON": (b'{"categories": [{"id": 1, "name": "caf\xe9"}]}', RESULTS),
    "Extra data: line 1": (GROUND_TRUTH, json.dumps(RESULTS).encode() * 2),
    # Nesting that exceeds the stack. The rest of the message depends on the Python version.
    "is not valid UTF-8 JSON: ": (GROUND_TRUTH, b'{"a":' * 2_000_000),
    "has no `categories`": (omit_keys(GROUND_TRUTH, "categories"), RESULTS),
    "has none under `annotations`": (GROUND_TRUTH, {"results": RESULTS}),
    "has 5 numbers in `bbox`; expected 4": (
        GROUND_TRUTH,
        replace_in_last_result(bbox=[1, 2, 3, 4, 5]),
    ),
    "result 2 (on image 1) has no `bbox`": (GROUND_TRUTH, replace_in_last_result(bbox=[])),
    "Is this the IoU type": (GROUND_TRUTH, [omit_keys(result, "bbox") for result in RESULTS]),
    "at `$[2].category_id`": (GROUND_TRUTH, replace_in_last_result(category_id=1.5)),
    "negative width or height": (make_single_annotation_file(bbox=[5, 5, -1, 1]), RESULTS),
    "negative or non-finite `area`": (make_single_annotation_file(area=-1), RESULTS),
    "gives the category 'cat' the id 2": (
        GROUND_TRUTH,
        GROUND_TRUTH_WITH_SCORES | {"categories": [{"id": 2, "name": "cat"}]},
    ),
    "result 2 (on image 1) has the `category_id` 2 and the `category_name` 'Cat', to which": (
        GROUND_TRUTH,
        replace_in_last_result(category_name="Cat"),
    ),
    "`category_id` 0 and the `category_name` 'cat', to which the ground truth gives the id 1": (
        GROUND_TRUTH,
        replace_in_last_result(category_id=0, category_name="cat"),
    ),
    "`image_id` 1 and the `file_name` 'val/2.png', to which the ground truth gives the id 2": (
        GROUND_TRUTH,
        replace_in_last_result(file_name="val/2.png"),
    ),
    "the image '2.png' the id 1": (
        GROUND_TRUTH,
        GROUND_TRUTH_WITH_SCORES | {"images": [{"id": 1, "file_name": "2.png"}]},
    ),
}


@pytest.mark.parametrize("chunk_bytes", [1, 2**18])
@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_files_are_rejected(run_coco, monkeypatch, message, chunk_bytes):
    monkeypatch.setattr(parsing, "CHUNK_BYTES", chunk_bytes)
    assert_rejected(run_coco(*INVALID_FILES[message]), message)


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        (None, "has no `segmentation`"),
        (
            encode_compressed_rle(TRIANGLE, (60, 50)),
            "size [60, 50], but that image's first mask has [50, 60]",
        ),
        (RLE | {"counts": RLE["counts"][:5]}, "do not add up"),
        (RLE | {"counts": f"b'{RLE['counts']}'"}, "do not add up"),
        (RLE | {"counts": ""}, "do not add up"),
        (RLE | {"counts": [5, 10]}, "do not add up"),
        ({"size": [30_000, 30_000], "counts": [1, 2**29 + 9, 1, 1, 363_129_076]}, "536,870,911"),
        ([], "every result's `segmentation` is empty"),
        ([RLE, RLE], "not a list of x and y"),
        ([[0, 0, 9, 0, 9, [9, 1]]], "not a list of x and y"),
        ([[[0, 0], 9, 0, 9, 9]], "not a list of x and y"),
        ([[0, 0, 1], [9, 0, 1], [9, 9, 1]], "not a list of x and y"),
        (RLE | {"size": [0, 60]}, "needs its `size`"),
        ([[0, 0, 9, 0, 9, 9, 1]], "not a list of x and y"),
        ([[0, 0, 9, 0, 1e30, 9]], "segmentation[0][4]"),
        ([[0, 0, 9, 0, float("nan"), 9]], "segmentation[0][4]"),
    ],
)
def test_invalid_masks_are_rejected(run_coco, segmentation, message):
    results = [RESULTS[0] | {"segmentation": segmentation}]
    assert_rejected(run_coco(GROUND_TRUTH_WITH_POLYGONS, results, "--iou-type", "segm"), message)


@pytest.mark.parametrize("score", [1e-05, float("nan")])
def test_truncation_is_reported_at_every_offset(run_coco, score):
    content = json.dumps([RESULTS[0] | {"score": score}, RESULTS[1]]).encode()
    for length in range(content.index(b"}") if b"NaN" in content else 1, len(content)):
        assert_rejected(run_coco(GROUND_TRUTH, content[:length]), "is truncated")


def test_an_annotation_without_a_mask_is_rejected(run_coco):
    annotations = [*GROUND_TRUTH_WITH_POLYGONS["annotations"], GROUND_TRUTH["annotations"][0]]
    outcome = run_coco(GROUND_TRUTH | {"annotations": annotations}, [], "--iou-type", "segm")
    assert_rejected(outcome, "annotation 3 (on image 1) has no `segmentation`")


def test_polygons_require_the_image_size(run_coco):
    ground_truth = GROUND_TRUTH_WITH_POLYGONS | {"images": [{"id": 1}, {"id": 2}]}
    assert_rejected(
        run_coco(ground_truth, [], "--iou-type", "segm"), "image's `height` and `width`"
    )


def test_box_files_are_rejected_for_keypoints(run_coco):
    assert_rejected(
        run_coco(GROUND_TRUTH, RESULTS, "--iou-type", "keypoints"), "has no `keypoints`"
    )


def test_box_files_are_rejected_for_masks(run_coco):
    assert_rejected(
        run_coco(make_single_annotation_file(segmentation=[]), [], "--iou-type", "segm"), "IoU type"
    )


def test_common_and_per_category_sigmas_cannot_be_mixed(run_coco):
    options = "--iou-type", "keypoints", "--sigmas", "0.1", "cat=0.1"
    assert_rejected(run_coco(GROUND_TRUTH, RESULTS, *options), "once for each category")


def test_size_limit_is_enforced(run_coco, monkeypatch):
    monkeypatch.setattr(coco_content, "MAX_FILE_BYTES", 100)
    assert_rejected(run_coco(GROUND_TRUTH, RESULTS), "the limit is")
    assert_rejected(run_coco(gzip.compress(b" " * 999), []), "once decompressed; the limit is")


def test_missing_file_is_reported(tmp_path, capsys):
    status = main(["coco", str(tmp_path / "missing.json"), str(tmp_path)])
    assert_rejected((status, *capsys.readouterr()), "missing.json: No such file")


@pytest.mark.filterwarnings("default")
def test_warning_is_one_line_on_stderr(run_coco):
    status, stdout, stderr = run_coco(
        GROUND_TRUTH, replace_in_last_result(bbox=[5, 5, -1, 5]), "--json"
    )
    assert (status, stderr.count("\n"), json.loads(stdout)["map_medium"]) == (0, 1, 0.5)
    assert stderr.startswith("arraymetrics: warning: 1 predictions")


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_on_a_terminal_only(run_coco, monkeypatch, is_terminal):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda _: is_terminal})()
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream)
    assert json.loads(run_coco(GROUND_TRUTH, RESULTS, "--json")[1])["map"] == pytest.approx(
        SMALL_MAP
    )
    assert ("% |" in stream.getvalue()) if is_terminal else not stream.getvalue()
    assert "\n" not in stream.getvalue()


def test_unencodable_and_control_characters_are_escaped(tmp_path):
    ground_truth = GROUND_TRUTH | {
        "categories": [{"id": 1, "name": "猫"}, {"id": 2, "name": "\x1b[2J"}]
    }
    command = [
        sys.executable,
        "-m",
        "arraymetrics",
        "coco",
        *write_files(tmp_path, ground_truth, RESULTS),
    ]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    stdout = subprocess.check_output([*command, "--per-class"], env=environment)
    assert b"\n\\u732b " in stdout
    assert b"\n\\x1b[2J " in stdout


def test_missing_extra_is_reported():
    script = "import sys; sys.modules['msgspec'] = None; import arraymetrics.__main__"
    process = subprocess.run([sys.executable, "-c", script, "coco", "a", "b"], capture_output=True)
    outcome = process.returncode, process.stdout.decode(), process.stderr.decode()
    assert_rejected(outcome, "`coco` extra")
