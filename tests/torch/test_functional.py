"""The functional interface. `test_parity.py` compares its mAP with torchmetrics'."""

import inspect
import sys

import pytest
import torch
import torchmetrics.functional.text

from arraymetrics.torch import functional
from tests.epochs import assert_same, make_epoch
from tests.text.reference import make_sentence_pairs
from tests.torch.updates import ALL, make_batch, make_metric, update_metric

FUNCTIONS = {"cer": "char_error_rate", "wer": "word_error_rate"}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_rate_matches_torchmetrics(name, device):
    function = getattr(functional, FUNCTIONS[name])
    reference = getattr(torchmetrics.functional.text, FUNCTIONS[name])
    assert [*inspect.signature(function).parameters][:2] == [
        *inspect.signature(reference).parameters
    ]
    for preds, target in [make_sentence_pairs(0, 24, 8), ("a b", "a c")]:
        torch.testing.assert_close(function(preds=preds, target=target), reference(preds, target))
    rate = function(*make_batch(name, ALL, device)[:2], **make_epoch(name).settings)
    assert (rate.dtype, rate.shape, rate.device.type) == (torch.float32, (), device)
    assert_same(rate, make_epoch(name).compute_expected())


@pytest.mark.parametrize("name", ["boxes", "masks", "keypoints"])
def test_map_function_equals_the_class(name, device):
    preds, target, keywords = make_batch(name, ALL, device)
    result = functional.mean_average_precision(
        preds, target, **keywords, **make_epoch(name).settings
    )
    torch.testing.assert_close(
        result, update_metric(make_metric(name), name, ALL, device).compute()
    )
    assert_same(result, make_epoch(name).compute_expected())


@pytest.mark.parametrize(
    ("function", "misspelled", "expected"),
    [
        (functional.mean_average_precision, "iou_tresholds", "iou_thresholds"),
        (functional.char_error_rate, "ignorecase", "ignore_case"),
    ],
)
def test_unknown_keyword_raises_type_error(function, misspelled, expected):
    with pytest.raises(TypeError, match=f"^{function.__name__}.*'{misspelled}'") as error:
        function([], [], **{misspelled: None})
    if sys.version_info >= (3, 13):
        assert f"Did you mean '{expected}'?" in str(error.value)
