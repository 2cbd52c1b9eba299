"""Match a block of images, and reduce the outcome to the rows and counters of a state."""

from collections.abc import Sequence

from arraymetrics._array.backend import cast, full, get_namespace
from arraymetrics._array.bits import has_any_bit
from arraymetrics._array.indexing import take
from arraymetrics._array.rows import drop_padding_rows, fill_padding_rows
from arraymetrics._array.scans import replace_where, sum_int
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import State, Table
from arraymetrics._instances.geometry.base import Geometry, describe_instances
from arraymetrics._instances.inputs.blocks import HAS_FLAT_PREDS, Block
from arraymetrics._instances.inputs.per_image import DATASET_IDS
from arraymetrics._instances.matching.engine import Matches, match_instances
from arraymetrics._instances.matching.lanes import compact_lane_masks
from arraymetrics._instances.table import Instances, build_instances, replace_nan_scores
from arraymetrics._metrics.average_precision.counters import HAS_INVALID_LABEL, count_flags
from arraymetrics._metrics.average_precision.diagnostics import store_diagnostics
from arraymetrics._metrics.average_precision.protocols.base import Roles
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics._metrics.average_precision.state.ids import hash_image_rows
from arraymetrics._metrics.average_precision.state.tables import (
    IMAGES,
    PAIRS,
    PREDS,
    TARGETS,
    MatchTable,
    PredColumns,
    TargetColumns,
    get_table_layout,
    should_store_pairs,
)

_HAS_NAN = "has_nan_score"  # a boolean column of the predictions


def measure_block(settings: Settings, block: Block, *, with_digests: bool = True) -> State:
    """Compute the state of one block, purely. Digests are needed only if an image may repeat."""
    preds = _build_instances(settings, block.preds, "preds", block.images)
    has_nan_score = get_namespace(preds.is_valid).isnan(preds.columns["scores"])
    preds = replace_nan_scores(preds._replace(columns=preds.columns | {_HAS_NAN: has_nan_score}))
    targets = _build_instances(settings, block.targets, "targets", block.images)
    xp, like = get_namespace(preds.is_valid), preds.columns["scores"]
    images = {"valid": full(preds.image_count, True, like, xp.bool)} | block.images

    table = MatchTable({PREDS: {}, TARGETS: {}, IMAGES: {}})
    table.tables[IMAGES] |= {PREDS: preds.images.counts, TARGETS: targets.images.counts}
    roles, matches = [], []  # one of each for every geometry
    for geometry in settings.geometries:
        roles.append(_assign_roles(settings, geometry, preds, targets, block.images))
        matches.append(_match_and_store(settings, geometry, roles[-1], table))

    counters, has_error = count_flags(settings, images, roles, matches[-1].target_areas)
    counters["correct_preds"] = sum_int(has_any_bit(matches[-1].true_positive))
    image_rows = table.tables[IMAGES] | _identify_images(images, roles, matches, with_digests)
    image_rows["faulty"] = has_error
    image_rows[PREDS] = fill_padding_rows(images["valid"], image_rows[PREDS], -1)
    if "valid" in block.images:
        image_rows = drop_padding_rows(images["valid"], image_rows)
    return State(counters, _cast_to_layout(settings, table.tables | {IMAGES: image_rows}, like))


def _build_instances(settings: Settings, columns: Table, name: str, per_image: Table) -> Instances:
    """Build the table `name` of a block. A label that is too large is flagged and clamped."""
    labels = columns["labels"]
    is_invalid = labels > settings.max_label
    labels = replace_where(labels, is_invalid, settings.max_label)
    columns = columns | {"labels": labels, HAS_INVALID_LABEL: is_invalid}
    return build_instances(columns, per_image[name], per_image, with_index=settings.diagnostics)


def _assign_roles(
    settings: Settings, geometry: Geometry, preds: Instances, targets: Instances, per_image: Table
) -> Roles:
    """Describe both tables under `geometry`, and let the protocol set their role flags."""
    preds = describe_instances(preds, geometry, "preds")
    targets = describe_instances(targets, geometry, "target")
    is_well_formed = preds.shapes.is_well_formed & ~preds.columns[_HAS_NAN]
    shapes = preds.shapes._replace(is_well_formed=is_well_formed)
    preds = preds._replace(description=(shapes, preds.area))
    protocol = settings.eval_protocol
    if protocol.crowd_column is not None:
        targets = targets._replace(is_crowd=targets.columns[protocol.crowd_column])
    return protocol.assign_roles(settings, preds, targets, per_image)


def _match_and_store(
    settings: Settings, geometry: Geometry, roles: Roles, table: MatchTable
) -> Matches:
    """Match in every scope and write the outcomes to `table`. Return the last scope's matches."""
    preds, targets, scores = roles.preds, roles.targets, roles.preds.columns["scores"]
    for scope in settings.scopes:
        rules = settings.match_rules._replace(scope=scope)
        matches = match_instances(
            preds,
            targets,
            geometry,
            rules,
            with_assignments=settings.diagnostics and scope == "class",
            with_similarities=should_store_pairs(settings, scores) and scope == settings.scopes[0],
        )
        pred_columns = PredColumns(
            label=preds.labels,
            score=scores,
            rank=matches.rank,
            areas=matches.pred_areas,
            matched=compact_lane_masks(rules, matches.matched),
            correct=compact_lane_masks(rules, matches.true_positive),
        )
        target_columns = TargetColumns(targets.labels, matches.target_areas)
        table.put_columns(geometry.name, scope, pred_columns, target_columns)
        if matches.assignments is not None:
            store_diagnostics(settings, geometry, roles, matches.rank, matches.assignments, table)
        if matches.similarities is not None:
            table.tables.setdefault(PAIRS, {})[geometry.name] = matches.similarities.values
            table.tables[IMAGES][PAIRS] = matches.similarities.counts
    return matches


def _identify_images(
    images: Table, roles: Sequence[Roles], matches: Sequence[Matches], with_digests: bool
) -> Table:
    """Compute the columns "id" and "digest" `[images]`, by which a repeated image is recognized.

    Both are 0 without ids. Saved states hold the digests, so their inputs must never change.
    """
    preds, targets = roles[-1].preds, roles[-1].targets
    target_counts = targets.images.counts
    if not with_digests or ("image_ids" not in images and DATASET_IDS not in images):
        zeros = get_namespace(target_counts).zeros_like(target_counts)
        return {"id": images.get("image_ids", zeros), "digest": zeros}
    columns = [targets.labels, *roles[-1].digest_columns, targets.columns["area"]]
    for geometry_roles in roles:
        columns += geometry_roles.targets.shapes.digest_columns
    digest = hash_image_rows(columns, targets.is_valid, targets.images.ids, targets.image_count)
    if "image_ids" in images:
        if HAS_FLAT_PREDS in images:  # the parts of one image must not pass for its copies
            columns = [preds.columns["scores"] * 16]
            digest += hash_image_rows(columns, preds.is_valid, preds.images.ids, preds.image_count)
        return {"id": images["image_ids"], "digest": digest}

    # Data sets reuse their own ids, so an image without targets must also agree in its predictions.
    columns = [preds.labels, preds.columns["scores"] * 16]
    for geometry_roles, geometry_matches in zip(roles, matches, strict=True):
        columns += [geometry_roles.preds.area, *(bound.value for bound in geometry_matches.bounds)]
    is_hashed = preds.is_valid & take(target_counts == 0, preds.images.ids)
    pred_digest = hash_image_rows(columns, is_hashed, preds.images.ids, preds.image_count)
    return {"id": images[DATASET_IDS], "digest": (digest + pred_digest) | 1}


def _cast_to_layout(settings: Settings, tables: dict[str, Table], like: Array) -> dict[str, Table]:
    """Order and cast the columns as the layout says. Scores keep their dtype, to sort faster."""
    stored: dict[str, Table] = {}
    for table, columns in get_table_layout(settings, like).items():
        stored[table] = {name: tables[table][name] for name in columns}
        for name in columns.keys() - {"score"}:
            stored[table][name] = cast(stored[table][name], columns[name].resolve_dtype(like))
    return stored
