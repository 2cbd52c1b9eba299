"""Text spotting as a `torchmetrics.Metric`."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from arraymetrics._array.typing import InputArray
from arraymetrics._core.arguments import build_settings
from arraymetrics._instances.geometry.box_ops import BoxFormat
from arraymetrics._instances.inputs.formats import Inputs
from arraymetrics._metrics.spotting.accumulator import IgnoreMark
from arraymetrics._metrics.spotting.options import SpottingOptions
from arraymetrics._metrics.text.alphabet import Alphabet
from arraymetrics._metrics.text.normalizers import NormalizerName
from arraymetrics._metrics.text.settings import TargetFormat, UnicodeForm
from arraymetrics.torch._keywords import accept_preds_alias
from arraymetrics.torch._metric import Metric


class TextSpotting(Metric):
    """ICDAR 2015's precision, recall and H-mean, for detection and end-to-end recognition.

    The settings and results are those of [`text_spotting`][arraymetrics.text_spotting]. Other
    keywords are passed to `torchmetrics.Metric`.

    Examples:
        >>> import torch
        >>> from arraymetrics.torch import TextSpotting
        >>> polygons = torch.tensor([[[0, 0], [40, 0], [40, 10], [0, 10]]])
        >>> preds = [{"polygons": polygons + 1, "texts": ["exit"]}]
        >>> TextSpotting()(preds, [{"polygons": polygons, "texts": ["EXIT"]}])["e2e_hmean"]
        tensor(1.)
    """

    higher_is_better = True
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    def __init__(
        self,
        *,
        word_spotting: bool = False,
        ignore_case: bool = True,
        ignore_mark: IgnoreMark | None = None,
        box_format: BoxFormat = "xyxy",
        alphabet: Alphabet | str | Iterable[str] | None = None,
        blank_class: int | None = 0,
        ctc: bool | None = None,
        beam_width: int | None = None,
        target_format: TargetFormat | None = None,
        ignore_classes: Iterable[int] = (),
        start_class: int | None = None,
        end_class: int | None = None,
        separator: int | None = None,
        strip: bool = False,
        ignore_spaces: bool = False,
        unicode_form: UnicodeForm | None = None,
        ignore_punctuation: bool = False,
        keep_characters: str | None = None,
        normalize: Callable[[str], str] | NormalizerName | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(build_settings(SpottingOptions, locals())._resolve_settings(), **kwargs)
        if normalize is not None:  # two different functions may have the same fingerprint
            self._restrict_compute_group(str(id(normalize)))

    @accept_preds_alias
    def update(self, preds: Inputs, target: Inputs, *, valid: InputArray | None = None) -> None:
        """Add a batch, with the arguments of [`text_spotting`][arraymetrics.text_spotting]."""
        self._add_inputs(preds, target, valid)

    def compute(self) -> dict[str, Tensor]:
        """Compute the scores over all batches, as float32 scalars."""
        return {key: value.float() for key, value in super().compute().items()}
