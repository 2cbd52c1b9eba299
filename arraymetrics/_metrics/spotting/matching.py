"""ICDAR 2015's rules for which prediction detects which word."""

from typing import NamedTuple

from arraymetrics._array.typing import Array
from arraymetrics._instances.geometry.thresholds import Thresholds
from arraymetrics._instances.matching.engine import match_instances
from arraymetrics._instances.matching.rules import ChoiceRule, MatchRules
from arraymetrics._instances.table import Instances
from arraymetrics._metrics.spotting.inputs import WordGeometry

WORDS = WordGeometry()

# ICDAR first discards every prediction that lies mostly inside an ignored region. Giving those
# regions priority has the same effect, since any number of predictions may match one.
# It then lets each target in turn take the first free prediction. All targets rank the predictions
# alike and all predictions the targets, so letting the predictions choose gives the same pairs.
_RULES = MatchRules(
    thresholds=Thresholds((0.5,), is_strict=True),
    choice=ChoiceRule(priority="ignored", last_on_tie=False, by_similarity=False),
    scope="image",
    limit_scope="image",
)


class WordMatches(NamedTuple):
    """The outcome of matching the words of a block."""

    is_pred_evaluated: Array  # [preds]; false for padding and inside an ignored region
    is_target_evaluated: Array  # [targets]; false for padding and for an ignored region
    matched_pred: Array  # [targets], the row of its prediction, or -1


def match_words(preds: Instances, targets: Instances, is_ignored: Array) -> WordMatches:
    """Discard the predictions inside the targets that are `is_ignored`, and match the others."""
    targets = targets._replace(is_reusable=is_ignored, is_crowd=is_ignored)
    assignments = match_instances(preds, targets, WORDS, _RULES, with_assignments=True).assignments
    assert assignments is not None
    return WordMatches(
        is_pred_evaluated=preds.is_valid & (assignments.reused_target < 0),
        is_target_evaluated=targets.is_valid & ~is_ignored,
        matched_pred=assignments.matched_pred[:, 0],
    )
