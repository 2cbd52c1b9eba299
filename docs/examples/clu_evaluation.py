"""Mean average precision in a `clu.metrics.Collection`, with one of clu's built-in metrics."""

import flax
import jax
import numpy as np
from clu import metrics

import arraymetrics as am
from arraymetrics.jax import MeanAveragePrecision, pad_batch

IMAGE_COUNT, BATCH_SIZE, MAX_BOXES, CLASS_COUNT = 50, 16, 4, 3

epoch_metric = MeanAveragePrecision(num_classes=CLASS_COUNT, num_images=IMAGE_COUNT)
batch_metric = MeanAveragePrecision(num_classes=CLASS_COUNT, capacity=BATCH_SIZE * MAX_BOXES)


@flax.struct.dataclass
class MeanAP(metrics.Metric):
    """clu creates and merges a state for each batch, so those states have a small capacity."""

    state: dict

    @classmethod
    def empty(cls):
        return cls(epoch_metric.init())

    @classmethod
    def from_model_output(cls, *, preds, target, mask=None, **_):
        return cls(batch_metric.update(batch_metric.init(), preds, target, valid=mask))

    def merge(self, other):  # the result has the capacity of `self`
        return type(self)(epoch_metric.merge(self.state, other.state))

    def reduce(self):  # merges the states of all devices, as in `gather_from_model_output`
        return type(self)(epoch_metric.reduce(self.state))

    def compute(self):
        return epoch_metric.compute(self.state)["map"]


Metrics = metrics.Collection.create(loss=metrics.Average.from_output("loss"), map=MeanAP)


@jax.jit(donate_argnums=0)
def eval_step(total, preds, target, loss, valid):
    batch = Metrics.single_from_model_output(preds=preds, target=target, loss=loss, mask=valid)
    return total.merge(batch)


def make_sample(rng):
    """Generate the predictions and targets of one image."""
    corners = rng.integers(0, 100, (rng.integers(MAX_BOXES + 1), 2))
    labels = rng.integers(CLASS_COUNT, size=len(corners))
    target = {"boxes": np.hstack([corners, corners + 50]), "labels": labels}
    boxes = target["boxes"] + rng.integers(-6, 7, (len(labels), 4))
    return {"boxes": boxes, "labels": labels, "scores": rng.random(len(labels))}, target


def main():
    rng = np.random.default_rng(0)
    preds, target = zip(*(make_sample(rng) for _ in range(IMAGE_COUNT)), strict=True)
    losses = rng.random(IMAGE_COUNT)

    total = Metrics.empty()  # unlike the first batch's state, it has the capacity for an epoch
    sizes = {"batch_size": BATCH_SIZE, "pred_width": MAX_BOXES, "target_width": MAX_BOXES}
    for start in range(0, IMAGE_COUNT, BATCH_SIZE):
        rows = slice(start, start + BATCH_SIZE)
        batch = pad_batch(epoch_metric, preds[rows], target[rows], loss=losses[rows], **sizes)
        total = eval_step(total, **batch)
    result = total.compute()
    print({key: round(float(value), 3) for key, value in result.items()})

    expected = am.mean_average_precision(preds, target)["map"]
    np.testing.assert_allclose([result["map"], result["loss"]], [expected, losses.mean()], 1e-6)


if __name__ == "__main__":
    main()
