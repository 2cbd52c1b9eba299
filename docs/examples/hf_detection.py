"""Compute mAP in the `Trainer` of transformers.

`build_trainer` takes the keywords of `TrainingArguments`, and its trainer's `evaluate` returns keys
such as `eval_map`. The collator must give `labels` as the image processor does: a dict for each
image. The image processor drops crowds, and areas are those of the boxes, so for COCO's official
numbers save the predictions and evaluate the files.
"""

from itertools import chain
from types import SimpleNamespace

from transformers import Trainer, TrainingArguments
from transformers.image_transforms import center_to_corners_format

import arraymetrics as am


def convert_target(label):
    height, width = label["orig_size"]
    boxes = center_to_corners_format(label["boxes"]) * [width, height, width, height]
    return {"boxes": boxes, "labels": label["class_labels"]}


def compute_metrics(evaluation):
    preds = list(chain(*evaluation.predictions))
    target = [convert_target(label) for label in chain(*evaluation.label_ids)]
    return am.detection_report(preds, target).to_dict(per_class=False)


def build_trainer(model, image_processor, data_collator, **arguments):
    def postprocess_outputs(outputs, labels):
        _, logits, pred_boxes, *_ = outputs  # the first is the dict of losses
        return image_processor.post_process_object_detection(
            SimpleNamespace(logits=logits, pred_boxes=pred_boxes),
            threshold=0,  # mAP needs the predictions with low scores
            target_sizes=[label["orig_size"].tolist() for label in labels],
        )

    # Otherwise `Trainer` treats the boxes of each image as a batch, and can truncate them.
    arguments |= {"eval_use_gather_object": True, "eval_do_concat_batches": False}
    return Trainer(
        model,
        TrainingArguments(remove_unused_columns=False, **arguments),
        data_collator,
        preprocess_logits_for_metrics=postprocess_outputs,
        compute_metrics=compute_metrics,
    )
