"""Keras 3 on JAX: a callback that computes mean average precision once for each epoch.

Keras asks a compiled metric for its result at every step, which would sort all predictions each
time. So this uses a separate jitted step.
"""

import os

os.environ["KERAS_BACKEND"] = "jax"

import jax
import jax.numpy as jnp
import keras
import numpy as np

import arraymetrics as am
from arraymetrics.jax import MeanAveragePrecision, pad_batch

IMAGE_COUNT, BATCH_SIZE, IMAGE_SIZE = 50, 16, 8


class ValidationMap(keras.callbacks.Callback):
    """Adds `val_map` to the logs. List it before the callbacks that monitor that key."""

    def __init__(self, metric, batches, decode_outputs):
        super().__init__()
        self.metric, self.batches = metric, batches

        @jax.jit(donate_argnums=0)
        def eval_step(state, variables, images, **batch):
            outputs, _ = self.model.stateless_call(*variables, images, training=False)
            return metric.update(state, decode_outputs(outputs), **batch)

        self.eval_step = eval_step

    def on_epoch_end(self, epoch, logs):
        groups = self.model.trainable_variables, self.model.non_trainable_variables
        variables = [[variable.value for variable in group] for group in groups]
        state = self.metric.init()
        for batch in self.batches:
            state = self.eval_step(state, variables, **batch)
        logs["val_map"] = float(self.metric.compute(state)["map"])


def make_rectangles(count, rng):
    """Generate images with one rectangle each, and its corners in pixels."""
    boxes = np.hstack([rng.integers(0, 3, (count, 2)), rng.integers(6, IMAGE_SIZE + 1, (count, 2))])
    pixels = np.arange(IMAGE_SIZE)[:, None]
    inside = (boxes[:, None, :2] <= pixels) & (pixels < boxes[:, None, 2:])
    return np.float32(inside[:, :, None, 1] & inside[:, None, :, 0]), np.float32(boxes)


def decode_outputs(outputs):
    """Convert the model's outputs to one predicted box of class 0 for each image."""
    shape = len(outputs), 1
    return {"boxes": outputs[:, None], "scores": jnp.ones(shape), "labels": jnp.zeros(shape, int)}


def main():
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    images, boxes = make_rectangles(IMAGE_COUNT, rng)
    target = [{"boxes": box[None], "labels": np.array([0])} for box in boxes]

    metric = MeanAveragePrecision(num_classes=1, num_images=IMAGE_COUNT)
    batches = [
        pad_batch(
            metric, target=target[rows], images=images[rows], batch_size=BATCH_SIZE, target_width=1
        )
        for rows in (
            slice(start, start + BATCH_SIZE) for start in range(0, IMAGE_COUNT, BATCH_SIZE)
        )
    ]
    layers = keras.Input((IMAGE_SIZE, IMAGE_SIZE)), keras.layers.Flatten(), keras.layers.Dense(4)
    model = keras.Sequential(list(layers))
    model.compile(keras.optimizers.Adam(0.02), "mse")
    early_stopping = keras.callbacks.EarlyStopping("val_map", mode="max", patience=2)
    callbacks = [ValidationMap(metric, batches, decode_outputs), early_stopping]
    fitted = model.fit(*make_rectangles(1_024, rng), epochs=4, callbacks=callbacks, verbose=0)
    history = fitted.history["val_map"]
    print(np.round(history, 3))

    expected = am.mean_average_precision(jax.device_get(decode_outputs(model(images))), target)[
        "map"
    ]
    np.testing.assert_allclose(history[-1], expected, atol=1e-6)
    assert history[0] < history[-1]


if __name__ == "__main__":
    main()
