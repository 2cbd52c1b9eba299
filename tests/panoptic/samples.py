"""Seeded panoptic segmentations, in each of the accepted forms."""

import json

import numpy as np

from arraymetrics._array.transfer import as_host_array

THINGS, STUFFS = (0, 3, 7, 90), (2, 5, 40)  # 90 and 40 never occur
CLASSES = {"things": THINGS, "stuffs": STUFFS}


def make_images(count, size=(12, 16), seed=0, *, fits_pairs=False, scale=1):
    """Make predictions and targets of rectangles, which are small enough for many tied IoUs.

    With `fits_pairs` there are no crowds, and each stuff class is one segment. `scale` enlarges
    each pixel to a square.
    """
    rng, preds, targets = np.random.default_rng(seed), [], []
    for _ in range(count):
        maps, infos = np.zeros((2, *size), np.int32), ({}, {})
        for segment_id in rng.choice(np.arange(100, 2**24, 4099), 9, replace=False).tolist():
            top, left = rng.integers(0, np.subtract(size, 2))
            height, width = rng.integers(1, np.floor_divide(size, 2) + 1)
            class_id = int(rng.choice([0, 0, 0, 3, 7, 2, 5]))
            for is_target in (0, 1):
                if rng.random() < 0.1:
                    continue
                label = class_id if rng.random() < 0.9 else 3
                key = label if fits_pairs and label in STUFFS else segment_id + is_target
                shift = 0 if is_target else rng.integers(0, 2)
                maps[is_target, top : top + height, left + shift : left + width + shift] = key
                is_crowd = is_target and not fits_pairs and rng.random() < 0.25
                infos[is_target][key] = {"id": key, "category_id": label, "iscrowd": int(is_crowd)}
        for images, ids, info in zip((preds, targets), maps, infos, strict=True):
            segments = [segment for key, segment in info.items() if (ids == key).any()]
            ids = ids.repeat(scale, 0).repeat(scale, 1)
            images.append({"segmentation": ids, "segments_info": segments})
    return preds, targets


def make_image(ids, classes, crowds=()):
    """Make an image of one row of `ids`, with the class of each id in the dict `classes`."""
    info = [{"id": key, "category_id": x, "iscrowd": key in crowds} for key, x in classes.items()]
    return {"segmentation": np.array([ids], np.int32), "segments_info": info}


def to_pairs(images, void_class=-1, *, vary_stuffs=True):
    """Convert images of one size to `[B, H, W, 2]`. `vary_stuffs` splits each stuff's instance."""
    ids = np.stack([image["segmentation"] for image in images])
    pairs = np.stack([np.full_like(ids, void_class), ids], axis=-1)
    for index, image in enumerate(images):
        for segment in image["segments_info"]:
            pairs[index, ids[index] == segment["id"], 0] = segment["category_id"]
    pairs[:, ::2, :, 1] += vary_stuffs & np.isin(pairs[:, ::2, :, 0], STUFFS)
    return pairs


def to_padded(images, width=16):
    """Convert images of one size to a dict of arrays."""
    info = {key: np.full((len(images), width), -1) for key in ("id", "category_id", "iscrowd")}
    for index, image in enumerate(images):
        for row, segment in enumerate(image["segments_info"]):
            for key, column in info.items():
                column[index, row] = segment[key]
    return {"segmentation": np.stack([x["segmentation"] for x in images]), "segments_info": info}


def assert_results_equal(actual, expected, tolerance=1e-12):
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(
            as_host_array(actual[key]), value, rtol=0, atol=tolerance, err_msg=key
        )


def read_images(files):
    """Read the predictions and the targets of `PanopticFiles` as lists of dicts."""
    from arraymetrics.io._panoptic import read_id_map

    def read_image(path, segments):
        keys = "id", "category_id", "iscrowd"
        info = [{key: getattr(segment, key) for key in keys} for segment in segments]
        return {"segmentation": read_id_map(path), "segments_info": info}

    preds = [read_image(image.pred_path, image.pred_segments) for image in files.images]
    return preds, [read_image(image.target_path, image.target_segments) for image in files.images]


def write_files(directory, preds, targets):
    """Write COCO's panoptic files, and return the paths of the targets' and predictions' JSON."""
    from PIL import Image

    categories = [
        {"id": class_id, "name": f"class {class_id}", "isthing": int(class_id in THINGS)}
        for class_id in THINGS + STUFFS
    ]
    photos = [{"id": index, "file_name": f"{index}.jpg"} for index in range(len(targets))]
    for name, images in (("targets", targets), ("results", preds)):
        (directory / name).mkdir()
        annotations = []
        for index, image in enumerate(images):
            ids, file_name = image["segmentation"], f"{index}.png"
            colors = np.stack([ids, ids >> 8, ids >> 16], axis=-1).astype(np.uint8)
            Image.fromarray(colors).save(directory / name / file_name)
            info = [x | {"area": int((ids == x["id"]).sum())} for x in image["segments_info"]]
            annotations.append({"image_id": index, "file_name": file_name, "segments_info": info})
        content = {"images": photos, "categories": categories, "annotations": annotations}
        (directory / f"{name}.json").write_text(json.dumps(content))
    return directory / "targets.json", directory / "results.json"
