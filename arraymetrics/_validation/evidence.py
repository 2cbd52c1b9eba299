"""Decide whether the predictions follow another convention than the targets.

A candidate convention, such as "the labels are one too low", is scored against the input as it was
given. Files are scored by matching a sample of their images. A metric's state has no shapes, so it
is scored by how often its labels agree. `select_convention` decides in both cases.
"""

from collections.abc import Iterable
from typing import NamedTuple

from arraymetrics._validation.coverage import MIN_IMAGES_FOR_WARNING

_MIN_SCORE_RATIO = 2  # between a candidate and the input as given
_MIN_AGREEMENT_FRACTION = 0.75  # of the images that have both predictions and targets
_AP_MARGIN = 0.05  # keeps the ratio of two APs near 0 from deciding


class Convention(NamedTuple):
    """A convention that the predictions may follow by mistake, in the words of a message."""

    cause: str
    hint: str


class Evidence(NamedTuple):
    """How well the predictions fit the targets under a candidate convention.

    Attributes:
        score: The fit under the candidate. Higher is better.
        baseline: The fit of the input as given, on the same scale.
        margin: By how much `score` must exceed the required multiple of `baseline`.
        is_significant: Whether there are enough observations to rule out chance.
        summary: The measurements, as a clause of the message.
    """

    score: float
    baseline: float
    margin: float
    is_significant: bool
    summary: str


class TrialResult(NamedTuple):
    """The outcome of matching a sample of the images at an IoU threshold of 0.5."""

    average_precision: float
    true_positive_count: int


def select_convention(candidates: Iterable[tuple[Convention, Evidence]]) -> str | None:
    """Return a message for the best candidate if it fits far better than the input as given."""
    best = max(candidates, key=lambda candidate: candidate[1].score, default=None)
    if best is None:
        return None
    convention, evidence = best
    min_score = _MIN_SCORE_RATIO * evidence.baseline + evidence.margin
    if not evidence.is_significant or evidence.score < min_score:
        return None
    return f"{convention.cause}: {evidence.summary}. {convention.hint}"


def compare_trials(candidate: TrialResult, baseline: TrialResult, min_gain: int) -> Evidence:
    """Build evidence from two trials. The candidate must add `min_gain` true positives."""
    return Evidence(
        score=candidate.average_precision,
        baseline=baseline.average_precision,
        margin=_AP_MARGIN,
        is_significant=candidate.true_positive_count - baseline.true_positive_count >= min_gain,
        summary=(
            f"with that corrected, AP50 in a trial is {candidate.average_precision:.3f} instead "
            f"of {baseline.average_precision:.3f}"
        ),
    )


def compare_label_agreement(
    offset: int, shifted_count: float, equal_count: float, image_count: float
) -> Evidence:
    """Build evidence from the label of each image's highest-scoring prediction.

    Args:
        offset: What the candidate adds to a predicted label, 1 or -1.
        shifted_count: The images in which that label plus `offset` is a target's label.
        equal_count: The images in which that label itself is a target's label.
        image_count: The images that have both a prediction and a target.
    """
    is_typical = shifted_count >= _MIN_AGREEMENT_FRACTION * image_count
    return Evidence(
        score=shifted_count,
        baseline=equal_count,
        margin=0,
        is_significant=is_typical and image_count >= MIN_IMAGES_FOR_WARNING,
        summary=(
            f"in {shifted_count:,.0f} of {image_count:,.0f} images the best prediction's label is "
            f"one {'lower' if offset > 0 else 'higher'} than that of a target, and in "
            f"{equal_count:,.0f} it is equal"
        ),
    )
