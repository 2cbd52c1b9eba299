"""Directories of PNG label maps, from Python and through `arraymetrics semantic`."""

import io
import json
import pickle
import shutil
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

import arraymetrics as am
from arraymetrics.cli import main
from arraymetrics.io import evaluate_semantic_files

TARGET = np.array([[0, 0, 1, 1], [2, 2, 2, 255]], np.uint8)
PRED = np.array([[0, 1, 1, 1], [2, 2, 0, 0]], np.uint8)
MIOU = (1 / 3 + 2 / 3 + 2 / 3) / 3


def encode_image(pixels, file_format="PNG", palette=None, **options):
    image, stream = Image.fromarray(pixels), io.BytesIO()
    if palette is not None:
        image.putpalette(palette)
    image.save(stream, file_format, **options)
    return stream.getvalue()


def encode_raw_png(width, height, bit_depth, color_type, rows):
    """Encode the layouts that Pillow does not write."""
    header = struct.pack(">IIBBBBB", width, height, bit_depth, color_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    chunks = b"IHDR" + header, b"IDAT" + pixels, b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def stack_channels(*channels):
    return np.stack(np.broadcast_arrays(*channels), axis=-1).astype(np.uint8)


@pytest.fixture
def evaluate_names(write_directory):
    """A function that evaluates copies of one pair under the given file names."""

    def evaluate(target_names, pred_names, **settings):
        targets = write_directory(dict.fromkeys(target_names, encode_image(TARGET)))
        preds = write_directory(dict.fromkeys(pred_names, encode_image(PRED)))
        return evaluate_semantic_files(targets, preds, 3, **settings)

    return evaluate


@pytest.fixture
def evaluate_pair(write_directory):
    """A function that evaluates one pair of arrays or of encoded files."""

    def evaluate(target, pred, num_classes=3, **settings):
        directories = [
            write_directory({"a.png": x if isinstance(x, bytes) else encode_image(x)})
            for x in (target, pred)
        ]
        return evaluate_semantic_files(*directories, num_classes, **settings)

    return evaluate


@pytest.mark.parametrize(
    "content",
    [
        encode_image(PRED),
        encode_image(PRED, palette=[9, 9, 9, 0, 0, 0, 1, 1, 1]),  # 2 bits, gray and out of order
        encode_image(PRED, palette=list(range(256))[::-1] * 3, transparency=0),
        encode_image(PRED.astype(np.uint16)),
        encode_image(stack_channels(PRED, PRED, PRED)),
        encode_image(stack_channels(PRED, PRED, PRED, 255)),
        encode_image(stack_channels(PRED, 255)),
        encode_raw_png(4, 2, 2, 0, [b"\x15", b"\xa0"]),
        encode_raw_png(4, 2, 4, 0, [b"\x01\x11", b"\x22\x00"]),
    ],
    ids=["L", "P;2", "P", "I;16", "RGB", "RGBA", "LA", "L;2", "L;4"],
)
def test_every_lossless_layout_gives_the_stored_values(evaluate_pair, content):
    assert evaluate_pair(TARGET, content).summary["miou"] == pytest.approx(MIOU)


def test_a_report_of_files_can_be_pickled(evaluate_pair):
    report = pickle.loads(pickle.dumps(evaluate_pair(TARGET, PRED)))
    np.testing.assert_array_equal(report._evaluation.load_maps(0).preds, PRED)


def test_sixteen_bits_hold_more_than_256_classes(evaluate_pair):
    labels = np.array([[255, 300, 65535]], np.uint16)
    report = evaluate_pair(labels, labels, 301, ignore_index=65535)
    assert np.flatnonzero(report.per_class["iou"] == 1).tolist() == [255, 300]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encode_image(stack_channels(PRED * 64, 0, 0)), r"RGB colors, such as \(64, 0, 0\)"),
        (encode_image(stack_channels(PRED, PRED)), "transparent pixels"),
        (encode_image(PRED, "JPEG"), "is a JPEG file"),
        (encode_image(PRED)[:45], "not a complete PNG file"),
        (b"", "not a complete PNG file"),
        (encode_raw_png(1, 1, 16, 2, [b"\0\1" * 3]), "several channels of 16 bits"),
        (encode_raw_png(20_000, 20_000, 8, 0, []), "20,000 x 20,000 pixels; the limit"),
        (encode_image(PRED.T), r"has 2 x 4 pixels, but .*a\.png has 4 x 2"),
    ],
    ids=range(8),
)
def test_an_unusable_file_is_named_with_the_cause(evaluate_pair, content, message):
    with pytest.raises(ValueError, match=rf"a\.png.*{message}"):
        evaluate_pair(TARGET, content)


def test_values_outside_the_classes_name_their_file(evaluate_pair):
    with pytest.raises(ValueError, match=r"a\.png: .*include 7"):
        evaluate_pair(np.where(TARGET == 1, 7, TARGET), PRED)
    with pytest.warns(UserWarning, match=r"a\.png has the value 7"):
        report = evaluate_pair(TARGET, np.where(PRED == 1, 7, PRED))
    assert report.per_class["iou"][1] == 0


def test_black_and_white_masks_are_never_misread(evaluate_pair):
    target, pred = np.array([[0, 1, 1, 1]], np.uint8), np.array([[0, 0, 1, 1]], np.uint8)
    expected = am.semantic_iou(pred, target, 2)["miou"]
    assert evaluate_pair(target > 0, pred > 0, 2).summary["miou"] == expected  # 1-bit files
    for pair in (target * 255, pred * 255), (target * 255, pred), (target, pred * 255):
        for ignore_index in ("auto", None):
            with pytest.raises(ValueError, match="--binary"):
                evaluate_pair(*pair, 2, ignore_index=ignore_index)
        assert evaluate_pair(*pair, 2, binary=True).summary["miou"] == expected
    assert evaluate_pair(target * 255, pred, 2, binary=False).summary["miou"] == 1
    with pytest.raises(ValueError, match="has the value 128, but a binary mask"):
        evaluate_pair(target * 128, pred, 2, binary=True)


def test_files_are_paired_by_name_and_litter_is_skipped(evaluate_names):
    litter = [".DS_Store", "._a.png", "__MACOSX/._b.png", ".ipynb_checkpoints/a.png", "Thumbs.db"]
    report = evaluate_names(
        ["x/a.png", "y/b.PNG", "\u00e9.png"], ["b.png", "a.png", "e\u0301.png", *litter]
    )
    assert report.image_ids.tolist() == ["a", "b", "\u00e9"]


def test_repeated_names_are_paired_by_path(evaluate_names):
    names = ["x/0.png", "y/0.png"]
    assert evaluate_names(names, names).image_ids.tolist() == ["x/0", "y/0"]
    with pytest.raises(ValueError, match=r"no prediction for 'y/0'.*subdirectories must be the"):
        evaluate_names(names, ["x/0.png", "z/0.png"])
    with pytest.raises(ValueError, match="have the same name"):
        evaluate_names(["a.png"], ["a.png", "a.PNG"])


def test_unpaired_files_raise_unless_images_are_listed(evaluate_names):
    with pytest.raises(ValueError, match=r"no prediction for 'b'.*--images"):
        evaluate_names(["a.png", "b.png"], ["a.png", "b.jpg"])
    with pytest.raises(ValueError, match="no target for 'c'"):
        evaluate_names(["a.png"], ["a.png", "c.png"])
    with pytest.raises(ValueError, match=r"has no \.png files, but has 'a\.jpg'"):
        evaluate_names(["a.png"], ["a.jpg"])
    with pytest.raises(ValueError, match="no label map for the listed images 'c'"):
        evaluate_names(["a.png"], ["a.png", "c.png"], images=["a", "c"])
    report = evaluate_names(["a.png", "b.png"], ["a.png", "c.png"], images=["photos/a.jpg"])
    assert report.image_ids.tolist() == ["a"]


def test_the_suggested_suffixes_pair_cityscapes(evaluate_names):
    kinds = "color", "instanceIds", "labelIds", "labelTrainIds"
    targets = [f"ulm/ulm_{index}_gtFine_{kind}.png" for index in (1, 12) for kind in kinds]
    preds = ["ulm_1_leftImg8bit.png", "ulm_12_leftImg8bit.png"]
    suffixes = {"target_suffix": "_gtFine_labelTrainIds.png", "pred_suffix": "_leftImg8bit.png"}
    with pytest.raises(ValueError, match="pass '{}' as .* '{}' as".format(*suffixes.values())):
        evaluate_names(targets, preds)
    assert evaluate_names(targets, preds, **suffixes).image_ids.tolist() == ["ulm_1", "ulm_12"]


@pytest.mark.parametrize(
    ("name", "results"),
    [("semantic-rural-50", "dt"), ("semantic-coco-val2017-100", "dt_synthetic")],
)
def test_the_command_gives_the_reference_values(data, run_command, name, results):
    settings = json.loads((data / name / "expected.json").read_text())["results"][results]
    options = ["--num-classes", settings["num_classes"], "--json", "--per-class"]
    options += ["--reduce-zero-label"] * settings["reduce_zero_label"]
    actual = run_command("semantic", data / name / "gt", data / name / results, *options)
    expected = settings["evaluate"]
    for key, expected_key in (
        ("miou", "mean_iou"),
        ("mean_accuracy", "mean_accuracy"),
        ("pixel_accuracy", "overall_accuracy"),
    ):
        assert actual[key] == pytest.approx(expected[expected_key], abs=1e-9)
    assert actual["dice"] == pytest.approx(settings["mmseg"]["mDice"], abs=1e-6)  # from float32


@pytest.fixture
def arguments(write_directory):
    """The command line for two images, with a perfect second model."""
    directories = [
        write_directory({"a.png": encode_image(labels), "=b.png": encode_image(TARGET % 255)})
        for labels in (TARGET, PRED, TARGET % 255)
    ]
    targets, preds, other_preds = map(str, directories)
    return ["semantic", targets, preds, "--num-classes", "3", "--compare", other_preds]


@pytest.mark.filterwarnings("error")
def test_the_command_prints_and_saves_every_part(arguments, run_command, write_directory, tmp_path):
    files = {"names.txt": "road\n=car\n\x1b[2Jsky\n"}
    files |= {f"{name}_rgb.jpg": encode_image(TARGET, "JPEG") for name in ("a", "=b")}
    directory, page, table = write_directory(files), tmp_path / "a.html", tmp_path / "a.csv"
    arguments += ["--names", directory / "names.txt", "--ignore-index", "255"]
    arguments += ["--per-class", "--errors", "--worst", "5", "--intervals"]
    values = run_command(*arguments, "--json")
    assert (values["worst"], values["other_miou"]) == (["a"], 1)
    assert values["miou_low"] < values["miou"] < values["miou_high"]
    assert values["miou_difference"] == pytest.approx(1 - values["miou"])
    assert values["iou_difference_per_class"] == pytest.approx([1 / 3, 0.2, 1 / 6])
    assert values["confusion_predicted"] == ["=car", "road"]
    arguments[1] = shutil.make_archive(tmp_path / "targets", "zip", arguments[1])
    arguments += ["--html", page, "--image-directory", directory, "--image-suffix", "_rgb"]
    text = run_command(*arguments, "--image-csv", table)
    assert r"\x1b[2Jsky" in text
    assert "IoU by class" in text
    assert table.read_text("utf-8-sig").splitlines()[1].startswith("'=b,1.0,")
    assert page.read_text("utf-8").count("data:image/jpeg") == 3 * 6  # 1 image, 3 classes, 2 cells


def test_failed_gates_exit_with_status_3(arguments, capsys):
    assert main([*arguments, "--fail-under", "miou=0.7", "--max-class-drop", "0"]) == 0
    assert main([*arguments, "--fail-under", "iou_per_class/0=0.7"]) == 3
    arguments[2], arguments[-1] = arguments[-1], arguments[2]
    assert main([*arguments, "--max-drop", "miou=0.1", "--max-class-drop", "0.3"]) == 3
    assert "class '0' dropped by 0.333" in capsys.readouterr().err


def test_invalid_options_name_the_fix(arguments, tmp_path, capsys):
    (tmp_path / "names.txt").write_text("unlabeled\nroad\ncar\nsky\n")
    assert main([*arguments, "--names", str(tmp_path / "names.txt")]) == 1
    assert main([*arguments, "--ignore-index", "None"]) == 1
    with pytest.raises(SystemExit):
        main([*arguments, "--ignore-index", "void"])
    errors = capsys.readouterr().err
    assert "4 class names for 3 classes" in errors
    assert "include 255" in errors
    assert "expected an integer or none" in errors


def test_other_commands_import_no_segmentation_code():
    code = "import sys, arraymetrics.cli._coco, arraymetrics.cli._text; print(*sys.modules)"
    assert "segmentation" not in subprocess.check_output([sys.executable, "-c", code], text=True)
