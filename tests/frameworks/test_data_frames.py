"""Flat tables from pandas and Parquet give the results of lists of images."""

import io

import numpy as np
import pandas as pd
import pytest

import arraymetrics as am
from arraymetrics.numpy import MeanAveragePrecision as NumpyMetric
from arraymetrics.torch import MeanAveragePrecision as TorchMetric
from tests.detection.factories import BOX_A, draw_random_boxes, generate_dataset
from tests.detection.test_flat_tables import flatten_images


def round_trip_parquet(table):
    frame = pd.DataFrame({key: column.tolist() for key, column in table.items()})
    return pd.read_parquet(io.BytesIO(frame.to_parquet()))


def to_nullable_columns(table):
    return {
        key: (pd.DataFrame if column.ndim == 2 else pd.Series)(column).convert_dtypes()
        for key, column in table.items()
    }


@pytest.mark.parametrize("metric_class", [NumpyMetric, TorchMetric])
@pytest.mark.parametrize("convert_table", [round_trip_parquet, to_nullable_columns])
def test_classes_take_data_frames(metric_class, convert_table):
    dataset, metric = generate_dataset(draw_random_boxes, 5), metric_class()
    metric.update(*(convert_table(flatten_images(x, np.arange(8), seed=0)) for x in dataset))
    expected = am.mean_average_precision(*dataset)["map"]
    assert expected > 0
    assert float(metric.compute()["map"]) == pytest.approx(expected)


def test_nested_lists_from_parquet_are_accepted():
    square = np.array([[0.0, 0], [9, 0], [9, 9], [0, 9]])
    table = {"image_id": np.array([2, 1]), "labels": np.zeros(2, int), "scores": np.ones(2)}
    preds = round_trip_parquet(table | {"polygons": np.stack([square, square + 20])})
    target = round_trip_parquet(table | {"polygons": np.stack([square, square])})
    assert am.mean_average_precision(preds, target, iou_type="polygon")["mar_100"] == 0.5


def test_data_frame_without_image_ids_is_rejected():
    frame = pd.DataFrame({"image_id": [1], "boxes": [BOX_A], "labels": [0], "scores": [1.0]})
    with pytest.raises(ValueError, match="`preds` needs the column 'image_id'"):
        am.mean_average_precision(frame.set_index("image_id"), frame)


def test_a_missing_name_in_a_nullable_column_is_rejected():
    names = pd.Series(["a", "a", None], dtype="string")
    frame = pd.DataFrame({"image_id": names, "boxes": [BOX_A] * 3, "labels": 0, "scores": 1.0})
    with pytest.raises(ValueError, match="mixes names with numbers or missing values"):
        am.mean_average_precision(frame, frame)
