"""Peers of the commands: `python -m tests.benchmarks.command_peers FUNCTION LABELS RESULTS`.

Each reads with its own loader where it has one, and otherwise with a parser that validates
nothing. The last line of the output is a JSON object with the keys of the command's `--json`.
"""

import json
import sys
from pathlib import Path

_VOC07_PARAMS = {"iouThrs": [0.5], "recThrs": [step / 10 for step in range(11)]}


def _compute_map_with_hotcoco(ground_truth, results, iou_type: str = "bbox", **params) -> dict:
    """Evaluate one area range and one detection limit, as the commands do for these formats."""
    from hotcoco import COCOeval

    evaluator = COCOeval(ground_truth, ground_truth.load_res(results), iou_type)
    params |= {"areaRng": [[0, 1e10]], "areaRngLbl": ["all"], "maxDets": [1_000]}
    for name, value in params.items():
        setattr(evaluator.params, name, value)
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"]
    return {"map": precision[precision > -1].mean()}


def _read_devkit_results(ground_truth, directory: Path):
    """Read a file per class as rows of image id, score, coordinates and category id."""
    import numpy as np

    images = ground_truth.load_imgs(ground_truth.get_img_ids())
    image_ids = {image["file_name"].partition(".")[0]: image["id"] for image in images}
    tables = []
    for category in ground_truth.load_cats(ground_truth.get_cat_ids()):
        for path in directory.glob(f"*_{category['name']}.txt"):
            table = np.loadtxt(path, ndmin=2, converters={0: image_ids.get})
            tables.append(np.column_stack([table, np.full(len(table), category["id"])]))
    return np.concatenate(tables)


def evaluate_voc(labels: Path, results: Path) -> dict:
    from hotcoco import COCO

    ground_truth = COCO.from_voc(str(labels))
    table = _read_devkit_results(ground_truth, results)[:, [0, 2, 3, 4, 5, 1, 6]]
    table[:, 1:3] -= 1  # as `from_voc` converts inclusive corners
    table[:, 3:5] -= table[:, 1:3]
    return _compute_map_with_hotcoco(ground_truth, table, **_VOC07_PARAMS)


def evaluate_dota(labels: Path, results: Path) -> dict:
    import numpy as np
    from hotcoco import COCO

    ground_truth = COCO.from_dota(str(labels))
    table = _read_devkit_results(ground_truth, results)
    corners = table[:, 2:10:2] + 1j * table[:, 3:10:2]
    center, edges = corners.mean(1), np.diff(corners[:, :3])
    boxes = np.column_stack([center.real, center.imag, abs(edges), np.angle(edges[:, 0])])
    columns = (*table[:, [0, 10]].astype(int).T, table[:, 1], boxes)
    records = [
        {"image_id": image_id, "category_id": label, "score": score, "obb": box}
        for image_id, label, score, box in zip(*(x.tolist() for x in columns), strict=True)
    ]
    return _compute_map_with_hotcoco(ground_truth, records, "obb", **_VOC07_PARAMS)


def evaluate_yolo(labels: Path, results: Path) -> dict:
    """Parse both directories here, since hotcoco's loader reads no scores and needs the images."""
    import numpy as np
    from hotcoco import COCO

    names = sorted(path.name for path in labels.iterdir())

    def read_table(directory: Path) -> np.ndarray:
        """Read rows of image id, class, xywh box and any score."""
        files = [(directory / name).read_text().splitlines() for name in names]
        table = np.loadtxt([line for lines in files for line in lines])
        table[:, 1:3] -= table[:, 3:5] / 2
        return np.column_stack([np.repeat(np.arange(len(names)), list(map(len, files))), table])

    targets, preds = read_table(labels), read_table(results)
    image_ids, category_ids = targets[:, :2].astype(np.int64).T.copy()
    classes = np.union1d(targets[:, 1], preds[:, 1])
    ground_truth = COCO.from_arrays(
        images=[{"id": index, "width": 1, "height": 1} for index in range(len(names))],
        categories=[{"id": int(label), "name": str(label)} for label in classes],
        image_ids=image_ids,
        category_ids=category_ids,
        boxes=targets[:, 2:].copy(),
    )
    return _compute_map_with_hotcoco(ground_truth, preds[:, [0, 2, 3, 4, 5, 6, 1]])


def evaluate_icdar(labels: Path, results: Path) -> dict:
    import numpy as np

    from tests.benchmarks.peers import import_mmeval

    def read_regions(path: Path) -> tuple[np.ndarray, np.ndarray]:
        rows = [line.split(",", 8) for line in path.read_text("utf-8").splitlines()]
        is_ignored = np.array([row[-1] == "###" for row in rows], bool)
        return np.array([row[:8] for row in rows], float).reshape(-1, 8), is_ignored

    # mmeval imports each framework that is installed, but this metric needs none.
    sys.modules.update(dict.fromkeys(["torch", "jax", "tensorflow"]))
    metric = import_mmeval().HmeanIoU(pred_score_thrs={"start": 0.5, "stop": 0.6, "step": 1})
    for path in labels.iterdir():
        preds, _ = read_regions(results / path.name.replace("gt_", "res_"))
        targets, is_ignored = read_regions(path)
        metric.add([preds], [np.ones(len(preds))], [targets], [is_ignored])
    return metric.compute()["best"]


def prepare_openimages(boxes: Path | str, results: Path | str, hierarchy: Path | str):
    """Load the files, and return the call that evaluates them."""
    from hotcoco import COCO, COCOeval, Hierarchy

    ground_truth = COCO.from_oid(str(boxes))
    dataset = ground_truth.dataset
    # Results may only have known classes, so those that have no box of their own are added.
    category_ids = {category["name"]: category["id"] for category in dataset["categories"]}
    for node in json.loads(Path(hierarchy).read_text())["Subcategory"]:
        for entry in (node, *node["Subcategory"]):
            category_ids.setdefault(entry["LabelName"], len(category_ids) + 1)
    categories = [{"id": index, "name": name} for name, index in category_ids.items()]
    ground_truth = COCO(dataset | {"categories": categories})
    detections = ground_truth.load_res_oid(str(results))
    tree = Hierarchy.from_file(str(hierarchy), category_ids)

    def compute_map() -> float:
        evaluator = COCOeval(ground_truth, detections, "bbox", oid_style=True, hierarchy=tree)
        evaluator.run()
        return float(evaluator.stats[0])

    return compute_map


def evaluate_openimages(boxes: Path, results: Path, hierarchy: Path) -> dict:
    return {"map": prepare_openimages(boxes, results, hierarchy)()}


def evaluate_text(references: Path, hypotheses: Path) -> dict:
    return _run_jiwer(*(path.read_text("utf-8").splitlines() for path in (references, hypotheses)))


def evaluate_text_directory(*directories: Path) -> dict:
    paths = (sorted(directory.iterdir()) for directory in directories)
    return _run_jiwer(*([path.read_text("utf-8").strip() for path in group] for group in paths))


def evaluate_text_alto(*paths: Path) -> dict:
    from xml.etree.ElementTree import parse

    pages = (parse(path).iterfind(".//{*}String") for path in paths)
    return _run_jiwer(*([" ".join(word.get("CONTENT") for word in page)] for page in pages))


def _run_jiwer(*texts: list[str]) -> dict:
    import jiwer

    return {"wer": jiwer.wer(*texts), "cer": jiwer.cer(*texts)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*map(Path, sys.argv[2:]))))
