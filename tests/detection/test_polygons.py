"""Polygon results against shapely and, for sheared boxes, against pycocotools."""

import gzip
import json
import tracemalloc

import numpy as np
import pytest
import shapely

import arraymetrics as am
from tests.backends import to_numpy
from tests.detection.factories import draw_random_boxes, generate_dataset
from tests.detection.interfaces import (
    ALL_OUTPUTS,
    eager_interfaces,
    native_interfaces,
    one_jax_mode,
    select_interfaces,
    strict_warnings,
)

slow_on_jax = pytest.mark.slow_on_jax
on_numpy = select_interfaces("numpy function")

SQUARE = np.array([[0, 0], [10, 0], [10, 10], [0, 10]], float)
BOW_TIE = SQUARE[[0, 1, 3, 2]]


def compute_shapely_iou(a, b):
    a, b = shapely.polygons(np.float64(a))[:, None], shapely.polygons(np.float64(b))[None, :]
    intersection = shapely.area(shapely.intersection(a, b))
    return intersection / np.maximum(shapely.area(a) + shapely.area(b) - intersection, 1e-300)


def draw_star_polygons(rng, count, vertex_count, spread=30):
    """Draw concave polygons of either winding order."""
    steps = np.arange(vertex_count) + rng.uniform(0, 0.9, (count, vertex_count))
    angles = steps * 2 * np.pi / vertex_count
    angles *= rng.choice([-1, 1], (count, 1))
    radii = rng.uniform(4, 25, (count, vertex_count, 1))
    offsets = np.stack([np.cos(angles), np.sin(angles)], -1) * radii
    return offsets + rng.uniform(0, spread, (count, 1, 2))


def draw_thin_rectangles(rng, count):
    boxes = rng.normal([0, 0, 300, 10, rng.uniform(0, 180)], [5, 2, 0, 0, 0.5], (count, 5))
    return am.rotated_box_corners(boxes, angle="degrees_cw")


def draw_grid_quadrilaterals(rng, count):
    """Draw quadrilaterals that share vertices and edges, or repeat a vertex."""
    polygons = rng.integers(0, 4, (20 * count, 4, 2)).astype(float)
    return polygons[shapely.is_valid(shapely.polygons(polygons))][:count]


def repeat_vertices(rng, polygons, vertex_count=9):
    original_count = polygons.shape[1]
    repeated = rng.integers(0, original_count, vertex_count - original_count)
    return polygons[:, np.sort([*range(original_count), *repeated])]


def add_box_polygons(images, transform=((1, 0), (0, 1))):
    corners = [[0, 1], [2, 1], [2, 3], [0, 3]]
    return [
        image | {"polygons": image["boxes"][:, corners] @ np.array(transform)} for image in images
    ]


def make_image(polygons, **fields):
    fields = {"labels": 0} | fields
    columns = {key: np.broadcast_to(value, len(polygons)).copy() for key, value in fields.items()}
    return {"polygons": np.array(polygons, float), **columns}


@slow_on_jax
@pytest.mark.parametrize("offset", [0, 20_000])
def test_iou_equals_shapely(backend, offset):
    rng = np.random.default_rng(offset)
    for draw_polygons in (
        lambda *args: draw_star_polygons(*args, 9),
        draw_thin_rectangles,
        draw_grid_quadrilaterals,
    ):
        polygons = backend.array(repeat_vertices(rng, draw_polygons(rng, 40)) + offset)
        a, b = polygons[:24, ...], polygons[16:, ...]
        expected = compute_shapely_iou(to_numpy(a), to_numpy(b))
        assert np.count_nonzero(expected) > 100
        tolerance = 1e-9 if backend.has_float64 else 1e-5
        np.testing.assert_allclose(to_numpy(am.polygon_iou(a, b)), expected, rtol=0, atol=tolerance)


@slow_on_jax
@pytest.mark.parametrize("name", ["icdar15-pixellink", "cleval-korean-docs"])
def test_iou_equals_shapely_on_real_data(backend, data, name):
    with gzip.open(data / name / "pairs.jsonl.gz") as lines:
        pages = [json.loads(line) for line in lines]
    a, b = (
        np.reshape([points for page in pages for points, _ in page[key]][:150], (-1, 4, 2))
        for key in ("dt", "gt")
    )
    result = to_numpy(am.polygon_iou(backend.array(a), backend.array(b)))
    tolerance = 1e-9 if backend.has_float64 else 1e-5
    np.testing.assert_allclose(result, compute_shapely_iou(a, b), rtol=0, atol=tolerance)


@slow_on_jax
def test_iou_broadcasts_in_chunks(backend, tuning):
    tuning(chunk_cells=1000)
    rng = np.random.default_rng(0)
    a, b = (
        draw_star_polygons(rng, 10, 5).reshape(2, 1, 5, 5, 2),
        draw_star_polygons(rng, 12, 7).reshape(3, 4, 7, 2),
    )
    result = to_numpy(backend.jit(am.polygon_iou)(backend.array(a), backend.array(b)))
    expected = [[compute_shapely_iou(first[0], second) for second in b] for first in a]
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5)
    assert am.polygon_iou(backend.array(a[0, 0, :0]), backend.array(b[0])).shape == (0, 4)


def test_iou_of_degenerate_polygons_stays_within_0_and_1():
    self_intersecting = np.random.default_rng(0).integers(0, 9, (60, 7, 2))
    iou = am.polygon_iou(self_intersecting, self_intersecting)
    assert iou.min() == 0
    assert (iou <= 1).all()
    assert (np.diag(iou) == 1).all()
    degenerate = np.stack([SQUARE * 0, SQUARE * [1, 0], SQUARE + np.nan, BOW_TIE])
    np.testing.assert_array_equal(am.polygon_iou(degenerate, SQUARE[None])[:, 0], [0, 0, np.nan, 0])


@slow_on_jax
@pytest.mark.parametrize(
    ("angle", "unit", "expected"),
    [
        ("radians_cw", 1, 0.546858),
        ("radians_ccw", 1, 0.074900),
        ("degrees_cw", 180 / np.pi, 0.546858),
        ("degrees_ccw", 180 / np.pi, 0.074900),
    ],
)
def test_every_angle_convention_gives_the_known_iou(backend, angle, unit, expected):
    """The expected values come from hotcoco and shapely."""
    boxes = [[50, 50, 40, 10, 0.5 * unit], [58, 55, 40, 10, 0.6 * unit]]
    boxes += [[2, 500, 1000, 4, np.pi / 2 * unit]]
    corners = am.rotated_box_corners(backend.array(boxes), angle=angle)
    assert to_numpy(am.polygon_iou(corners, corners))[0, 1] == pytest.approx(expected, abs=1e-6)
    assert sorted(to_numpy(corners)[2].tolist()) == [[0, 0], [0, 1000], [4, 0], [4, 1000]]


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 8), "Reshape flat"),
        ((1, 5), "rotated_box_corners"),
        ((1, 2, 2), "at least 3"),
        ((1, 1025, 2), "the limit is 1,024"),
    ],
)
def test_invalid_shapes_raise(shape, message):
    with pytest.raises(ValueError, match=message):
        am.polygon_iou(np.zeros(shape), SQUARE[None])
    preds, target = [make_image(np.zeros(shape), scores=1)], [make_image([SQUARE])]
    with pytest.raises(ValueError, match=rf"preds\[0\]\['polygons'\].*{message}"):
        am.mean_average_precision(preds, target, iou_type="polygon")


@one_jax_mode
@strict_warnings
def test_sheared_integer_boxes_match_pycocotools(interface):
    """The shear keeps areas and leaves no edge axis-aligned. The targets include crowds."""
    preds, target = generate_dataset(draw_random_boxes, 3)
    for image in preds + target:
        image["boxes"] = np.ceil(image["boxes"] / 8) * 8 + [0, 0, 8, 8]
    sheared = (add_box_polygons(images, ((2, 3), (3, 5))) for images in (preds, target))
    result = interface(*sheared, iou_type="polygon", **ALL_OUTPUTS)
    interface.assert_matches(result, preds, target, **ALL_OUTPUTS)


@slow_on_jax
@one_jax_mode
def test_rounding_does_not_affect_pairs_on_a_threshold(interface):
    rng = np.random.default_rng(0)
    transforms = [
        transform
        for transform in rng.integers(-9, 10, (400, 2, 2))
        if abs(np.linalg.det(transform)) > 20
    ]
    offsets = 400 * np.stack(np.divmod(np.arange(120), 12), axis=1)[:, None]
    target_polygons, pred_polygons = (
        SQUARE * scale @ np.array(transforms[:120]) + offsets for scale in (1, [1, 0.6])
    )
    preds, target = [make_image(pred_polygons, scores=1)], [make_image(target_polygons)]
    settings = {"iou_type": "polygon", "max_detection_thresholds": [200]}
    result = interface(preds, target, iou_thresholds=[0.6, 0.6001], **settings, **ALL_OUTPUTS)
    assert result["recall"][:, 0, 0, 0].tolist() == [1, 0]
    result = interface(
        preds, target, iou_thresholds=[0.5999, 0.6], protocol="dota", **settings, **ALL_OUTPUTS
    )
    assert result["recall"][:, 0, 0, 0].tolist() == [1, 0]


@eager_interfaces
@pytest.mark.parametrize("threshold", [0.05, 0.5])
def test_pruning_by_bounds_drops_no_matching_pair(interface, threshold):
    """Each prediction has a long, thin spike, so its bounding box differs from the target's."""
    rng = np.random.default_rng(1)
    target = draw_star_polygons(rng, 60, 6, 0) * rng.uniform(0.01, 9, (60, 1, 1))
    target += 3000 * np.arange(60)[:, None, None]
    tips = target[:, :1] + rng.normal(0, 500, (60, 1, 2))
    preds = np.concatenate([target[:, :1], tips, target], axis=1)
    settings = {"iou_type": "polygon", "iou_thresholds": [threshold]}
    result = interface([make_image(preds, scores=1)], [make_image(target)], **settings)
    assert result["mar_100"] == 1


@slow_on_jax
@select_interfaces("numpy function", "torch class", "jax function")
@strict_warnings
def test_polygons_may_vary_in_vertex_count_and_be_normalized(interface):
    rng = np.random.default_rng(2)
    polygon_sets = [
        draw_star_polygons(rng, 5, vertex_count) + 25 for vertex_count in (4, 7, 5, 40, 4, 4, 12)
    ]
    target = [make_image(polygons) for polygons in polygon_sets]
    shifted = [
        repeat_vertices(rng, polygons + rng.normal(0, 1, 2), polygons.shape[1] + 1)
        for polygons in polygon_sets
    ]
    preds = [make_image(polygons, scores=rng.random(5)) for polygons in shifted]
    uniform = (
        [image | {"polygons": repeat_vertices(rng, image["polygons"], 41)} for image in images]
        for images in (preds, target)
    )
    expected = am.mean_average_precision(*uniform, iou_type="polygon")
    assert 0.2 < expected["map"] < 0.9
    for image in preds + target:
        image["polygons"] = image["polygons"] / [128, 256]
    sizes = [(256, 128)] * len(preds)
    result = interface(preds, target, input_format="list", image_sizes=sizes, iou_type="polygon")
    for key in ("map", "map_small", "mar_1"):
        assert result[key] == pytest.approx(expected[key], abs=1e-6)


def test_one_image_may_list_polygons_of_different_lengths():
    preds = [{"polygons": [SQUARE[:3], SQUARE + 20], "labels": np.zeros(2), "scores": np.ones(2)}]
    target = [make_image([SQUARE, SQUARE + 20])]
    report = am.detection_report(preds, target, iou_type="polygon")
    assert "polygons" in str(report)
    result = am.mean_average_precision(preds, target, iou_type="polygon", extended_summary=True)
    assert result["ious"][0, 0].tolist() == [[0.5, 0], [0, 1]]


@native_interfaces
def test_invalid_polygons_are_counted_in_warnings_and_errors(interface):
    target = [make_image([SQUARE, BOW_TIE + 20])]
    preds = [make_image([BOW_TIE, BOW_TIE + 20, SQUARE[[0, 1, 1, 1]]], scores=1)]
    with pytest.warns(UserWarning, match="2 predictions and 1 targets cross themselves"):
        assert interface(preds, target, iou_type="polygon")["mar_100"] == 0.5
    non_finite = np.where(np.eye(4, 2, -2), np.nan, SQUARE)
    with pytest.warns(UserWarning, match="1 predictions have .* non-finite"):
        assert interface(
            [make_image([non_finite], scores=1)], [make_image([SQUARE])], iou_type="polygon"
        )
    with pytest.raises(ValueError, match="1 targets have a non-finite"):
        interface(preds, [make_image([non_finite])], iou_type="polygon")


@native_interfaces
@pytest.mark.parametrize("constant", [0, -1, np.nan, 9_999])
@pytest.mark.parametrize("padding_count", [1, 4])
def test_constant_padding_raises(interface, constant, padding_count):
    square = SQUARE * 10 + 100
    padded = np.pad(square, ((0, padding_count), (0, 0)), constant_values=constant)
    for pred, target in ((padded, square), (square, padded)):
        dataset = [make_image([pred], scores=1)], [make_image([target])]
        with pytest.raises(ValueError, match=r"1 polygons end in .* padded with a constant"):
            interface(*dataset, iou_type="polygon")
    with pytest.raises(ValueError, match="2 polygons end in"):
        am.text_spotting([make_image([padded])], [make_image([padded])])
    assert np.isnan(am.polygon_iou(padded[None], square[None]))


@pytest.mark.parametrize(
    "polygon",
    [
        [[10, 0], [15, 5], [10, 10], [0, 10], [0, 0]],
        [[40, 30], [40, 40], [30, 40], [0, 0], [0, 0]],
        [[0, 0], [40, 30], [45, 35], [40, 40], [30, 40], [0, 0]],
        [[0, 5], [0, 0], [5, 0], [6, 2], [20, 20]],
    ],
)
def test_real_last_vertex_is_not_padding(polygon):
    polygons = np.array([polygon])
    assert am.polygon_iou(polygons, polygons) == 1


@on_numpy
def test_ten_thousand_polygons_have_bounded_peak_memory(interface):
    offsets = 30 * np.stack(np.divmod(np.arange(10_000), 100), axis=1)[:, None]
    preds = [make_image([*(SQUARE + offsets + [1, 0]), SQUARE * 300], scores=1)]
    settings = {"iou_type": "polygon", "max_detection_thresholds": [20_000]}
    tracemalloc.start()
    result = interface(preds, [make_image(SQUARE + offsets)], **settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result["map"] == pytest.approx(0.7)
    assert peak < 64 * 2**20
