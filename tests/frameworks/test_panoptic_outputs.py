"""Panoptic quality takes what Hugging Face's post-processing returns."""

from types import SimpleNamespace

import pytest
import torch
from transformers import Mask2FormerImageProcessorPil

import arraymetrics as am
from tests.panoptic.samples import CLASSES, make_image


def test_fused_ids_and_empty_images_are_accepted_and_shared_ids_raise():
    def post_process(*labels_by_image):
        """Give query `q` the column `q`, and its label. The label 8 means no object."""
        outputs = SimpleNamespace(
            class_queries_logits=20 * torch.eye(9)[torch.tensor(labels_by_image)],
            masks_queries_logits=(40 * torch.eye(4) - 20)[None, :, None].expand(2, 4, 1, 4),
        )
        return Mask2FormerImageProcessorPil().post_process_panoptic_segmentation(
            outputs, label_ids_to_fuse={2}, target_sizes=[(1, 4)] * 2
        )

    targets = [make_image([1, 2, 3, 3], {1: 0, 2: 0, 3: 2})] * 2
    preds = post_process([0, 0, 2, 2], [8, 8, 8, 8])
    assert [x["id"] for x in preds[0]["segments_info"]] == [1, 2, 3, 3]
    assert preds[1]["segmentation"].is_floating_point()
    result = am.panoptic_quality(preds, targets, **CLASSES)
    assert result["pq"].item() == pytest.approx(2 / 3)
    with pytest.raises(ValueError, match=r"preds\[1\]: .* id 2 and class 3 .*label_ids_to_fuse"):
        am.panoptic_quality(post_process([0, 0, 2, 2], [2, 0, 2, 3]), targets, **CLASSES)
