"""How frameworks use `COCOeval`. Each pattern takes the class, and returns the evaluator."""

import copy

import numpy as np
from pycocotools.coco import COCO

from tests.coco.samples import make_coco_objects


def run_all_steps(evaluator):
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator


def run_basic(evaluator_class, ground_truth, results, iou_type):
    return run_all_steps(evaluator_class(*make_coco_objects(ground_truth, results), iou_type))


def _run_in_batches(evaluator_class, ground_truth, results, iou_type, evaluate):
    """Evaluate overlapping batches of images separately, then merge their `evalImgs`."""
    coco = make_coco_objects(ground_truth, results)[0]
    evaluator, ids = evaluator_class(copy.deepcopy(coco), iouType=iou_type), sorted(coco.imgs)
    batches, eval_images = [ids[4:], ids[:5], ids[:1]], []
    for batch in batches:
        batch_results = [dict(result) for result in results if result["image_id"] in batch]
        evaluator.cocoDt = (
            coco.loadRes(batch_results) if batch_results and len(batch) > 1 else COCO()
        )
        evaluator.params.imgIds = list(batch)
        area_count = len(evaluator.params.areaRng)
        eval_images.append(np.asarray(evaluate(evaluator)).reshape(-1, area_count, len(batch)))
    ids, first = np.unique(np.concatenate(batches), return_index=True)
    evaluator.evalImgs = list(np.concatenate(eval_images, axis=2)[..., first].flatten())
    evaluator.params.imgIds = list(ids)
    evaluator._paramsEval = copy.deepcopy(evaluator.params)
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator


def run_torchvision(evaluator_class, ground_truth, results, iou_type):
    def evaluate(evaluator):
        evaluator.evaluate()
        return evaluator.evalImgs

    return _run_in_batches(evaluator_class, ground_truth, results, iou_type, evaluate)


def run_detr(evaluator_class, ground_truth, results, iou_type):
    def evaluate(evaluator):
        p = evaluator.params
        assert p.useSegm is None
        evaluator._prepare()
        compute_similarity = (
            evaluator.computeOks if iou_type == "keypoints" else evaluator.computeIoU
        )
        evaluator.ious = {(i, c): compute_similarity(i, c) for i in p.imgIds for c in p.catIds}
        keys = [(i, c, area) for c in p.catIds for area in p.areaRng for i in p.imgIds]
        return [evaluator.evaluateImg(*key, p.maxDets[-1]) for key in keys]

    return _run_in_batches(evaluator_class, ground_truth, results, iou_type, evaluate)


def run_mmdetection(evaluator_class, ground_truth, results, iou_type):
    class SnakeCaseCoco(COCO):
        def get_cat_ids(self):
            return self.getCatIds()

    coco = SnakeCaseCoco(annotation_file=None)
    vars(coco).update(vars(make_coco_objects(ground_truth, results)[0]))
    evaluator = evaluator_class(coco, coco.loadRes(copy.deepcopy(results)), iou_type)
    evaluator.params.catIds, evaluator.params.imgIds = coco.get_cat_ids(), coco.getImgIds()
    evaluator.params.maxDets, evaluator.params.iouThrs = [100, 300, 1000], np.array([0.5, 0.75])
    return run_all_steps(evaluator)


def run_torchmetrics(evaluator_class, ground_truth, results, iou_type):
    """Fill both `COCO` objects directly, then evaluate all classes and a single class."""
    objects = COCO(), COCO()
    numbered = [row | {"id": n, "area": 900 * (n % 13)} for n, row in enumerate(results, 1)]
    for coco, rows in zip(objects, (ground_truth["annotations"], numbered), strict=True):
        coco.dataset = copy.deepcopy(ground_truth | {"annotations": rows})
        coco.createIndex()
    evaluator = evaluator_class(*objects, iouType=iou_type)
    evaluator.params.iouThrs = np.float64(np.linspace(0.5, 0.95, 10, dtype=np.float32))
    evaluator.params.recThrs = np.float64(np.linspace(0, 1, 101, dtype=np.float32))
    evaluator.observed = [run_all_steps(evaluator).ious, evaluator.eval["precision"]]
    evaluator.params.catIds = [70]
    return run_all_steps(evaluator)


def run_custom_summary(evaluator_class, ground_truth, results, iou_type):
    """Override `summarize`, as detectron2 does."""

    class CustomSummary(evaluator_class):
        def summarize(self):
            self.stats = self.eval["precision"][:, :, :, 0, -1].max(axis=(0, 1))

    evaluator = CustomSummary(*make_coco_objects(ground_truth, results), iou_type)
    evaluator.params.maxDets = [1, 2, 3]
    evaluator.params.kpt_oks_sigmas = np.linspace(0.02, 0.2, 17)
    return run_all_steps(evaluator)


def run_custom_iou(evaluator_class, ground_truth, results, iou_type):
    """Override `computeIoU`, as detectron2 does."""

    class CustomIoU(evaluator_class):
        def computeIoU(self, *key):
            return np.sqrt(super().computeIoU(*key))

    return run_basic(CustomIoU, ground_truth, results, iou_type)


def run_custom_steps(evaluator_class, ground_truth, results, iou_type):
    """Override `evaluate` and `accumulate`, as detectron2 does."""

    class CustomSteps(evaluator_class):
        def evaluate(self):
            super().evaluate()
            self.observed = [
                {key: [row["id"] for row in rows] for key, rows in rows_by_key.items() if rows}
                for rows_by_key in (self._gts, self._dts)
            ]

        def accumulate(self):
            self.observed.append([entry and entry["dtMatches"] for entry in self.evalImgs])
            super().accumulate()

    return run_basic(CustomSteps, ground_truth, results, iou_type)


def run_with_changed_params(evaluator_class, ground_truth, results, iou_type):
    evaluator = evaluator_class(*make_coco_objects(ground_truth, results), iou_type)
    evaluator.evaluate()
    evaluator.params.recThrs = np.array([0.2, 0.5])
    evaluator.accumulate(evaluator.params)
    evaluator.summarize()
    return evaluator


def run_with_edited_eval_images(evaluator_class, ground_truth, results, iou_type):
    evaluator = evaluator_class(*make_coco_objects(ground_truth, results), iou_type)
    evaluator.evaluate()
    for entry in filter(None, evaluator.evalImgs[::2]):
        entry["dtIgnore"][:] = True
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator
