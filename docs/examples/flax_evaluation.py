"""Evaluate a Flax NNX detector in a jitted step, with the normalized boxes of DETR-style code."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import arraymetrics as am
from arraymetrics.jax import MeanAveragePrecision, as_nnx, pad_batch

IMAGE_COUNT, BATCH_SIZE, IMAGE_SIZE, CLASS_COUNT = 100, 32, 16, 3

metric = MeanAveragePrecision(num_classes=CLASS_COUNT, num_images=IMAGE_COUNT, box_format="cxcywh")


def make_rectangles(count, rng):
    """Generate images with up to one rectangle in each color channel, which is its class."""
    boxes = np.float32(
        rng.uniform([0.3, 0.3, 0.3, 0.3], [0.7, 0.7, 0.6, 0.6], (count, CLASS_COUNT, 4))
    )
    labels = np.where(
        rng.random((count, CLASS_COUNT)) < 0.8, np.arange(CLASS_COUNT), -1
    )  # -1 is padding
    pixels = (np.arange(IMAGE_SIZE)[:, None, None] + 0.5) / IMAGE_SIZE
    inside = abs(pixels - boxes[:, None, :, :2]) < boxes[:, None, :, 2:] / 2
    images = inside[:, :, None, :, 1] & inside[:, None, :, :, 0] & (labels >= 0)[:, None, None]
    sizes = np.tile([480, 640], (count, 1))  # the original sizes, which determine the area ranges
    return {"image": np.float32(images), "boxes": boxes, "labels": labels, "size": sizes}


class Detector(nnx.Module):
    def __init__(self, rngs):
        self.backbone = nnx.Linear(IMAGE_SIZE * IMAGE_SIZE * CLASS_COUNT, 128, rngs=rngs)
        self.head = nnx.Linear(128, CLASS_COUNT * (4 + CLASS_COUNT + 1), rngs=rngs)

    def __call__(self, images):
        """Return a box for each query, and logits whose last class is "no object"."""
        features = nnx.gelu(self.backbone(images.reshape(len(images), -1)))
        queries = self.head(features).reshape(len(images), CLASS_COUNT, -1)
        return nnx.sigmoid(queries[..., :4]), queries[..., 4:]


def predict_boxes(model, images):
    boxes, logits = model(images)
    scores = nnx.softmax(logits)[..., :-1]
    return {"boxes": boxes, "scores": scores.max(-1), "labels": scores.argmax(-1)}


@nnx.jit
def train_step(model, optimizer, batch):
    def compute_loss(model):
        boxes, logits = model(batch["image"])
        is_valid = batch["labels"] >= 0
        classes = jnp.where(is_valid, batch["labels"], CLASS_COUNT)
        class_loss = optax.softmax_cross_entropy_with_integer_labels(logits, classes)
        return jnp.mean(class_loss + 5 * is_valid * abs(boxes - batch["boxes"]).sum(-1))

    optimizer.update(model, nnx.grad(compute_loss)(model))


@nnx.jit(donate_argnames="metrics")
def eval_step(model, metrics, image, target, size, valid):
    preds = predict_boxes(model, image)
    score = preds["scores"].mean(-1)
    metrics.update(preds=preds, target=target, image_sizes=size, score=score, mask=valid)


def main():
    rng, model = np.random.default_rng(0), Detector(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(3e-3), wrt=nnx.Param)
    for _ in range(200):
        train_step(model, optimizer, make_rectangles(64, rng))

    data = make_rectangles(IMAGE_COUNT, rng)
    metrics = nnx.MultiMetric(coco=as_nnx(metric), score=nnx.metrics.Average("score"))
    for start in range(0, IMAGE_COUNT, BATCH_SIZE):
        rows = {key: column[start : start + BATCH_SIZE] for key, column in data.items()}
        model_inputs = {"image": rows["image"], "size": rows["size"]}
        eval_step(
            model, metrics, **pad_batch(metric, target=rows, **model_inputs, batch_size=BATCH_SIZE)
        )
    result = metrics.compute()["coco"]
    print({key: round(float(result[key]), 3) for key in ("map", "map_50", "mar_100")})

    preds = jax.device_get(predict_boxes(model, data["image"]))
    expected = am.mean_average_precision(preds, data, box_format="cxcywh", image_sizes=data["size"])
    for key, value in expected.items():
        np.testing.assert_allclose(result[key], value, atol=1e-6, err_msg=key)
    assert result["map"] > 0.1


if __name__ == "__main__":
    main()
