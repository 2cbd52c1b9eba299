"""The miss rate against the false positives per image (FPPI), and its two usual averages."""

from typing import NamedTuple

import numpy as np

from arraymetrics.report._detection.operating_points import Outcomes

_CALTECH_FPPIS = np.logspace(-2, 0, 9).round(4)  # rounded as in CityPersons' and KAIST's scripts
_FROC_FPPIS = (0.25, 0.5, 1, 2, 4, 8)


class MissRate(NamedTuple):
    """The curve of the miss rate, and its averages. Without targets, each rate is -1.

    The curve starts with the point that keeps no prediction, followed by one for each score.

    `log_average` reads the last point at or below each FPPI value, which is rounded to four
    decimals as in the scripts of CityPersons and KAIST. One miss rate of 0 makes it 0. `froc`
    interpolates linearly and, as MONAI does, omits the predictions with the lowest score if that is
    0.

    Attributes:
        log_average: The geometric mean of the miss rate at nine FPPI values from 0.01 to 1, which
            Caltech's benchmark calls MR-2. Lower is better.
        froc: The mean recall at 0.25, 0.5, 1, 2, 4 and 8 FPPI. Higher is better.
        score: `[points]`, the score thresholds, in descending order.
        fppi: `[points]`, the false positives divided by the number of all images.
        miss_rate: `[points]`, 1 minus the recall.
    """

    log_average: float
    froc: float
    score: np.ndarray
    fppi: np.ndarray
    miss_rate: np.ndarray


def compute_miss_rate(outcomes: Outcomes, image_count: int) -> MissRate:
    """Compute the curve and its averages from the `outcomes` of one class, or of pooled ones."""
    scores, pred_counts = np.unique(outcomes.score, return_counts=True)
    tp_positions = np.searchsorted(scores, np.sort(outcomes.score[outcomes.is_tp]))
    tp_counts = np.bincount(tp_positions, minlength=len(scores))
    tp, tp_plus_fp = (
        np.cumulative_sum(x[::-1], include_initial=True) for x in (tp_counts, pred_counts)
    )
    score = np.append([np.inf], scores[::-1])
    fppi = (tp_plus_fp - tp) / max(image_count, 1)
    if not outcomes.target_counts.any():
        return MissRate(-1.0, -1.0, score, fppi, np.full(len(score), -1.0))
    recall = tp / outcomes.target_counts.sum()
    miss_rate = 1 - recall
    # Caltech's rule takes the last point at or below each FPPI, whereas FROC interpolates.
    samples = miss_rate[np.searchsorted(fppi, _CALTECH_FPPIS, side="right") - 1]
    log_average = samples.prod() ** (1 / len(samples))
    # By MONAI's convention, a probability of 0 is no detection.
    point_count = len(score) - int(score[-1] == 0)
    froc = np.interp(_FROC_FPPIS, fppi[:point_count], recall[:point_count]).mean()
    return MissRate(float(log_average), float(froc), score, fppi, miss_rate)
