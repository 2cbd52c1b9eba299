"""Build the parts of the HTML page that show objects, or lead to them."""

from collections.abc import Iterator

import numpy as np

from arraymetrics.report._detection.gallery import lists
from arraymetrics.report._detection.gallery.builder import Gallery
from arraymetrics.report._detection.gallery.lists import ObjectList
from arraymetrics.report._detection.pairs import find_confused_objects
from arraymetrics.report._detection.tables import describe_operating_point
from arraymetrics.report._html import Matrix, Part
from arraymetrics.report._tables import Table

_MAX_WORST_IMAGES = 24
_MAX_TOP_CONFUSIONS = 20
_MAX_MATRIX_CLASSES = 100
_CLASS_LIST_WEIGHTS = (2, 2, 0.3)  # false positives, missed targets, true positives
_DIAGONAL_WEIGHT = 0.3


def add_class_links(gallery: Gallery, table: Table) -> Table:
    """Link each row of the table of classes to the class's objects."""
    evaluation = gallery.objects.evaluation
    class_lists = lists.iter_class_lists(evaluation.matches, gallery.objects.pairs)
    lists_by_name = dict(zip(evaluation.class_names, class_lists, strict=True))
    links = [
        gallery.add_link(name, lists_by_name[name], _CLASS_LIST_WEIGHTS) for name, *_ in table.rows
    ]
    return table._replace(links=links)


def add_error_links(gallery: Gallery, table: Table) -> tuple[Table, list[ObjectList]]:
    """Link each row of the table of error types to its objects, and list the types that occur."""
    objects = gallery.objects
    error_lists = list(
        lists.iter_error_lists(objects.evaluation.matches, objects.all_pairs, objects.error_labels)
    )
    links = [
        gallery.add_link("Errors", [error_list]) if len(error_list.rows) else ""
        for error_list in error_lists
    ]
    occurring_lists = [error_list for error_list in error_lists if len(error_list.rows)]
    return table._replace(links=links), occurring_lists


def iter_confusion_parts(gallery: Gallery, score: float) -> Iterator[Part]:
    """Yield the most frequent confusions and, for up to 100 classes, the matrix, both as links."""
    evaluation = gallery.objects.evaluation
    iou, names = evaluation.default_iou, [*evaluation.class_names, "background"]
    condition = describe_operating_point(evaluation.settings, score, iou)
    background, cells = len(names) - 1, evaluation.count_confusions(score, iou)
    threshold_index = evaluation.get_threshold_index(iou)
    objects = find_confused_objects(evaluation.matches, np.array(score), threshold_index)
    cell_lists = lists.list_confusion_cells(evaluation.matches, objects)

    def add_cell_link(true: int, predicted: int) -> str:
        title = f"{names[true]} → {names[predicted]}"
        weight = _DIAGONAL_WEIGHT if true == predicted else 1
        return gallery.add_link(title, [cell_lists[true, predicted]], [weight])

    top_cells = list(
        zip(*cells.select_top_confusions(background, _MAX_TOP_CONFUSIONS), strict=True)
    )
    if top_cells:
        yield Table(
            f"Most frequent confusions {condition}",
            ["true", "predicted", "targets"],
            [[names[true], names[predicted], f"{count:,}"] for true, predicted, count in top_cells],
            text_column_count=2,
            links=[add_cell_link(true, predicted) for true, predicted, _ in top_cells],
        )
    else:
        yield "No class is confused with another."
    class_indices = sorted({*cells.true.tolist(), *cells.predicted.tolist(), background})
    if cell_lists and len(class_indices) <= _MAX_MATRIX_CLASSES + 1:
        positions = {class_index: position for position, class_index in enumerate(class_indices)}
        yield Matrix(
            f"True classes in rows and predicted classes in columns, {condition}",
            [names[class_index] for class_index in class_indices],
            {
                (positions[true], positions[predicted]): (
                    len(cell_list.rows),
                    add_cell_link(true, predicted),
                )
                for (true, predicted), cell_list in cell_lists.items()
            },
        )


def iter_worst_image_parts(gallery: Gallery, score: float) -> Iterator[Part]:
    """Yield the images whose objects are most often errors at `score`."""
    evaluation = gallery.objects.evaluation
    condition = describe_operating_point(evaluation.settings, score, evaluation.default_iou)
    counts = evaluation.count_per_image(score, evaluation.default_iou)
    indices = lists.rank_worst_images(counts)[:_MAX_WORST_IMAGES]
    if not len(indices):
        yield f"No image has an error {condition}."
        return
    yield (
        f"The images with the lowest F1 {condition}. Crowded images get at most every fourth "
        f"position. Click an image to list its objects.{evaluation.images.id_hint}"
    )
    captions = [
        f"{counts['fn'][index]:,} missed, {counts['fp'][index]:,} false, "
        f"{counts['tp'][index]:,} found"
        for index in indices
    ]
    yield gallery.add_images(evaluation.images.input_order[indices].tolist(), captions)
