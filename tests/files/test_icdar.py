"""The ICDAR reader."""

import gzip
import json
import re

import pytest

from arraymetrics.cli import main
from arraymetrics.io._icdar import load_icdar
from tests.files.samples import TEXT_VARIANTS, apply_variant, make_text_files, write_zip

QUAD_A, QUAD_B, QUAD_C = (f"{x},0,{x + 30},0,{x + 30},10,{x},10" for x in (0, 100, 200))
GROUND_TRUTH = {
    "gt_img_1.txt": f"{QUAD_A},1,000\n{QUAD_B},Café\n{QUAD_C},###\n",
    "gt_img_2.txt": "",
}
RESULTS = {"res_img_1.txt": f'{QUAD_A},"1,000"\n{QUAD_B}, "a \\"b\\""\n', "img_2.txt": ""}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_files_are_parsed(write_directory, variant):
    paths = (write_directory(apply_variant(variant, texts)) for texts in (GROUND_TRUTH, RESULTS))
    preds, target = load_icdar(*paths)
    assert [image["texts"] for image in target] == [["1,000", "Café", "###"], []]
    assert [image["texts"] for image in preds] == [["1,000", 'a "b"'], []]
    assert preds[0]["polygons"][1].tolist() == [[100, 0], [130, 0], [130, 10], [100, 10]]


CURVE = [[x, 0] for x in range(0, 70, 10)] + [[x, 9] for x in range(60, -10, -10)]
CURVE_FIELDS = ",".join(str(value) for point in CURVE for value in point)


@pytest.fixture
def parse_results(write_directory):
    """A function that reads lines as the results of one image."""
    ground_truth = write_directory({"a.txt": f"{QUAD_A},word"})

    def parse_lines(*lines, **options):
        return load_icdar(ground_truth, write_directory({"a.txt": "\n".join(lines)}), **options)[0][
            0
        ]

    return parse_lines


@pytest.mark.parametrize(
    ("lines", "options", "corner_count", "scores", "texts"),
    [
        ([f"{QUAD_A},0.5,1,000", f"{QUAD_B},1,a"], {}, 4, [0.5, 1], ["1,000", "a"]),
        ([f"{QUAD_A},0.5", f"{QUAD_B},1e-3"], {}, 4, [0.5, 0.001], None),
        ([f"{QUAD_A},97,a"], {"scores": True}, 4, [97], ["a"]),
        ([f"{QUAD_A},0.5"], {"scores": False}, 4, None, ["0.5"]),
        (
            [f"{QUAD_A},a,b", f"{QUAD_B},1,234,567", f"{QUAD_C},c"],
            {},
            4,
            None,
            ["a,b", "1,234,567", "c"],
        ),
        (
            [f"{QUAD_A},a", f"{QUAD_B},1,2,3,4,5"],
            {"shape": "quadrilateral"},
            4,
            None,
            ["a", "1,2,3,4,5"],
        ),
        (['0, 0, 30, 10, "a,b"', "0,0,9,9,12,50"], {}, 4, None, ["a,b", "12,50"]),
        ([f"{QUAD_A},a", f"{CURVE_FIELDS},b", f"{CURVE_FIELDS},7"], {}, 14, None, ["a", "b", "7"]),
        ([f"{QUAD_A},0.5", f"{CURVE_FIELDS},0.25"], {}, 14, [0.5, 0.25], None),
        (["0,90,5,90,9,90,9,120,5,120,0,120,100m"], {}, 6, None, ["100m"]),
        ([QUAD_A, CURVE_FIELDS], {}, 14, None, None),
        ([f"{QUAD_A},###", CURVE_FIELDS], {}, 14, None, ["###", ""]),
        ([f"{QUAD_A},0.9,2015"], {}, 4, [0.9], ["2015"]),
        (["0,0,9,9,a", f"{QUAD_A},0,5,b"], {"shape": "polygon"}, 5, None, ["a", "b"]),
    ],
)
def test_layout_is_proved_or_declared(parse_results, lines, options, corner_count, scores, texts):
    image = parse_results(*lines, **options)
    assert image["polygons"].shape == (len(lines), corner_count, 2)
    assert (image["scores"].tolist() if "scores" in image else None) == scores
    assert image.get("texts") == texts


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([f"{QUAD_A},97,a"], "--scores or --no-scores"),
        ([f"{QUAD_A},0.5,a", f"{QUAD_B},b"], "--scores or --no-scores"),
        ([f"{QUAD_A},a", f"{QUAD_B},1,2,3,4,5"], "line 2 starts with 13 numbers.*--shape"),
        ([f"{QUAD_A},a", f"{QUAD_B},1,2,b"], "line 2 starts with 10 numbers.*--shape"),
        ([f"{QUAD_A},1,a", f"{QUAD_B},1,2015"], "--scores or --no-scores"),
        ([f"{QUAD_A},a", "0,0,9,9,x,9,0,9,b"], "other lines have only two corners"),
        ([f"{CURVE_FIELDS},a", f"{QUAD_A},1,000"], "line 2 ends with a corner or with a text"),
        ([f"{QUAD_A},a", f"{CURVE_FIELDS},1,000,000x"], "line 2 ends with '1,000,000x'"),
        ([f"{CURVE_FIELDS},a", f"{QUAD_B},1,234,567x"], "line 2 ends with '1,234,567x'"),
        ([f"{QUAD_A},a", f"{QUAD_B},###,"], "line 2 has '###,'"),
        ([f"{QUAD_A},Latin,a", f"{QUAD_B},Arabic,b"], "a field before or after"),
        ([f"{QUAD_A},a,0.9", f"{QUAD_B},b,0.8"], "a field before or after"),
        ([f'{QUAD_A},"Latin","a"'], "a field before or after"),
        ([f"{CURVE_FIELDS},####a"], "CTW1500"),
        ([f"{CURVE_FIELDS},a", CURVE_FIELDS.replace("50,9", "nan,9")], "line 2 has 'nan,9"),
        (["10,10,5,20,a"], "inverted corners"),
    ],
)
def test_ambiguous_layout_is_rejected(parse_results, lines, message):
    with pytest.raises(ValueError, match=message):
        parse_results(*lines)


def test_polygons_and_rectangles_are_matched(write_directory, run_command):
    ground_truth = write_directory({"a.txt": "0,0,60,9,a\n100,0,130,10,b"})
    results = write_directory({"a.txt": f"{CURVE_FIELDS},a\n{QUAD_B},b"})
    for options in [], ["--shape", "polygon"]:
        assert run_command("icdar", ground_truth, results, "--json", *options)["e2e_hmean"] == 1


def test_ignore_mark_and_gate_options(write_directory):
    paths = (write_directory({"a.txt": f"{QUAD_A},a\n{text}"}) for text in (f"{QUAD_B},#", ""))
    arguments = ["icdar", *map(str, paths), "--fail-under", "recall=0.9"]
    statuses = [main([*arguments, "--ignore-mark", mark]) for mark in ("#", "###")]
    assert (statuses, main(arguments)) == ([0, 3], 1)


def test_image_without_a_results_file_has_no_predictions(write_directory):
    with pytest.warns(UserWarning, match="1 of the 2 images have no file"):
        preds, _ = load_icdar(
            write_directory(GROUND_TRUTH), write_directory({"res_img_2.txt": f"{QUAD_A},"})
        )
    assert [list(image) for image in preds] == [["polygons"], ["polygons"]]
    assert preds[0]["polygons"].shape == (0, 4, 2)


# The ground truth and results, by a fragment of the expected error message.
INVALID_FILES = {
    "res_img_1.txt, line 2 starts with 3 numbers": (GROUND_TRUTH, {"res_img_1.txt": "\n1,2,3,a"}),
    "starts with 0 numbers": (GROUND_TRUTH, {"res_img_1.txt": "x1,y1,x2,y2,x3,y3,x4,y4"}),
    "has 'Latin,###'": ({"img_1.txt": f"{QUAD_A},Latin,###"}, {}),
    "has '1,a'": ({"img_1.txt": f"{QUAD_A},1,a\n{QUAD_B},1,2015\n{QUAD_C},###"}, {}),
    "has no ground truth": (GROUND_TRUTH, {"res_img_3.txt": ""}),
    "second file for the image": (GROUND_TRUTH, RESULTS | {"img_1.txt": ""}),
    "swapped": (RESULTS, GROUND_TRUTH),
    "contain no words": ({"gt_img_1.txt": ""}, RESULTS),
}


@pytest.mark.parametrize("message", INVALID_FILES)
@pytest.mark.filterwarnings("ignore:.*images have no file")
def test_invalid_files_are_rejected(write_directory, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        load_icdar(*map(write_directory, INVALID_FILES[message]))


def test_command_prints_and_saves_the_summary(write_directory, run_command, tmp_path):
    stdout = run_command(
        "icdar",
        write_directory(GROUND_TRUTH),
        write_directory(RESULTS),
        "--html",
        tmp_path / "a.html",
    )
    assert [line.split()[-1] for line in stdout.splitlines()[2:4]] == ["1.0000", "0.5000"]
    assert ">0.5000<" in (tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "options", "task_by_prefix"),
    [
        ("icdar15-pixellink", [], {"": "rrc_det"}),
        ("cleval-korean-docs", [], {"": "rrc_det", "e2e_": "rrc_e2e"}),
        ("cleval-korean-docs", ["--word-spotting"], {"e2e_": "rrc_word_spotting"}),
    ],
)
def test_metrics_match_the_official_scripts(
    data, run_command, tmp_path, name, options, task_by_prefix
):
    lines = gzip.decompress((data / name / "pairs.jsonl.gz").read_bytes()).splitlines()
    images, paths = list(map(json.loads, lines)), []
    for role, prefix in ("gt", "gt"), ("dt", "res"):
        rows = [
            (f"{prefix}_img_{image['image']}.txt", *points, text or "")
            for image in images
            for points, text in image[role]
        ]
        paths.append(write_zip(tmp_path / f"{role}.zip", make_text_files(rows, ",")))
    result = run_command("icdar", *paths, "--json", *options)
    expected = json.loads((data / name / "expected.jsonl").read_text().splitlines()[0])
    for prefix, task in task_by_prefix.items():
        for key in "precision", "recall", "hmean":
            assert result[prefix + key] == pytest.approx(expected[task][key], abs=1e-9)


@pytest.mark.parametrize(
    ("options", "correct_count"),
    [
        ([], 1),
        (["--no-ignore-case"], 0),
        (["--unicode-form", "NFC"], 2),
        (["--ignore-punctuation", "--unicode-form", "NFC"], 3),
        (["--keep-characters", "eit"], 2),
        (["--no-ignore-case", "--normalizer", "builtins:str.lower"], 1),
    ],
)
def test_the_command_normalizes_texts(write_directory, capsys, options, correct_count):
    boxes = [f"{x},0,{x + 30},10" for x in (0, 100, 200, 300)]
    paths = [
        write_directory({"a.txt": "\n".join(map(",".join, zip(boxes, texts, strict=True)))})
        for texts in (["EXIT", "Café", "It's", "###"], ["exit", "cafe\u0301", "its", "blur"])
    ]
    main(["icdar", *map(str, paths), "--json", *options])
    result = json.loads(capsys.readouterr().out)
    assert (result["hmean"], result["e2e_hmean"]) == (1, pytest.approx(correct_count / 3))
