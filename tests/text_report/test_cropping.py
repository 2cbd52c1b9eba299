"""A report never contradicts the ranks of a metric with `crop_targets`."""

import pytest

from arraymetrics.numpy import OCRAccuracy
from tests.text.reference import encode_one_hot


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_report_raises_if_cropping_changed_the_ranks():
    metric = OCRAccuracy(crop_targets=True, diagnostics=True)
    logits = encode_one_hot([[1, 2]], 3)
    metric.update(logits, [[1, 2]])
    assert metric.report().summary["accuracy"] == 1
    metric.update(logits, [[1, 2, 1]])
    with pytest.raises(ValueError, match="crop_targets=False"):
        metric.report()
