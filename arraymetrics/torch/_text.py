"""The text metrics as `torchmetrics.Metric` classes."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor

from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.typing import InputArray
from arraymetrics._core.arguments import build_settings
from arraymetrics._metrics.text.accumulators import (
    CharErrorRateAccumulator,
    EditDistanceAccumulator,
    NormalizedEditDistanceAccumulator,
    OCRAccuracyAccumulator,
    TextAccumulator,
    WordErrorRateAccumulator,
)
from arraymetrics._metrics.text.alphabet import Alphabet
from arraymetrics._metrics.text.inputs.tokens import Texts
from arraymetrics._metrics.text.normalizers import NormalizerName
from arraymetrics._metrics.text.settings import (
    CharacterUnit,
    TargetFormat,
    TextSettings,
    UnicodeForm,
    WordUnit,
)
from arraymetrics.torch._keywords import accept_preds_alias, list_constructor_keywords
from arraymetrics.torch._metric import Metric
from arraymetrics.torch._node import NodeTargets, parse_node

if TYPE_CHECKING:
    from arraymetrics.report.text import TextReport


class _TextMetric(Metric):
    """The base of the text metrics, which adds `node` and `report`."""

    if TYPE_CHECKING:  # TorchScript would try to compile the class
        accumulator: TextAccumulator

    def __init__(
        self,
        accumulator: TextAccumulator,
        node: Any,
        node_targets: NodeTargets | None,
        /,
        **kwargs: Any,
    ) -> None:
        if node is not None and _has_base_with_node(self):
            kwargs["node"] = node
        super().__init__(accumulator, **kwargs)
        # Bypass `Module.__setattr__`, which would make the node's parameters part of the metric.
        self.__dict__.update(node=node, _node_targets=node_targets)
        if (normalize := accumulator.settings.normalize) is not None:
            # Two different functions may have the same fingerprint.
            self._restrict_compute_group(str(hash(normalize)))

    def _add_texts(
        self, preds: Texts, target: Texts, lengths: Any, target_lengths: Any, valid: Any
    ) -> None:
        """Add a batch, with its targets converted as `node` defines."""
        if (node_targets := vars(self)["_node_targets"]) is not None:
            if target_lengths is not None and node_targets.encoder is not None:
                raise ValueError(
                    "`target_lengths` cannot be combined with `node`, whose encoder may drop "
                    "characters. Pad the character codes with 0 instead."
                )
            target = node_targets.convert_target(target, preds)
        self._add_inputs(preds, target, lengths, target_lengths, valid)

    def report(self) -> "TextReport":
        """Build the text report for all batches. It requires `diagnostics=True`.

        As with `compute`, every rank must call it. The texts are in order of rank, then of arrival.
        """
        from arraymetrics.report.text import TextReport  # slow to import

        texts = self.accumulator.read_transcripts(self._gather_global_state())
        return TextReport(texts, self.accumulator.settings)


class OCRAccuracy(_TextMetric):
    """The fractions of texts with exactly zero, one and two mismatched positions.

    The settings are those of [`ocr_accuracy`][arraymetrics.ocr_accuracy]. Other keywords are
    passed to `torchmetrics.Metric`.

    Args:
        node: An object whose `encoder` maps 0-padded character codes to classes, such as
            luxonis-train's `OCRCTCHead`. With an `alphabet` of the same classes, the encoder is
            not called for each batch, and decides only how unknown characters are treated.
            Another base class with a `node` argument, such as `BaseMetric`, also receives it.
        diagnostics: Whether to store every text, for `report`.

    Examples:
        >>> import torch
        >>> from arraymetrics.torch import OCRAccuracy
        >>> logits = torch.eye(3)[torch.tensor([[1, 1, 2, 0], [1, 0, 1, 0]])]  # "ab" and "aa"
        >>> accuracy, ranks = OCRAccuracy(alphabet="ab")(logits, ["ab", "ab"])
        >>> accuracy, ranks["rank_1"]
        (tensor(0.5000), tensor(0.5000))
    """

    higher_is_better = True
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    def __init__(
        self,
        blank_class: int | None = 0,
        *,
        node: Any = None,
        alphabet: Alphabet | str | Iterable[str] | None = None,
        time_major: bool = False,
        ctc: bool | None = None,
        beam_width: int | None = None,
        target_format: TargetFormat | None = None,
        ignore_classes: Iterable[int] = (),
        start_class: int | None = None,
        end_class: int | None = None,
        separator: int | None = None,
        strip: bool = False,
        ignore_case: bool = False,
        ignore_spaces: bool = False,
        unicode_form: UnicodeForm | None = None,
        ignore_punctuation: bool = False,
        keep_characters: str | None = None,
        normalize: Callable[[str], str] | NormalizerName | None = None,
        word_unit: WordUnit = "word",
        character_unit: CharacterUnit = "code_point",
        merge_compounds: bool = False,
        crop_targets: bool = False,
        diagnostics: bool = False,
        **kwargs: Any,
    ) -> None:
        settings, node_targets = _parse_settings(locals())
        accumulator = OCRAccuracyAccumulator(settings, crop_targets, diagnostics=diagnostics)
        super().__init__(accumulator, node, node_targets, **kwargs)

    @accept_preds_alias
    def update(
        self,
        predictions: Texts,
        target: Texts,
        *,
        lengths: InputArray | None = None,
        target_lengths: InputArray | None = None,
        valid: InputArray | None = None,
    ) -> None:
        """Add a batch, with the arguments of [`ocr_accuracy`][arraymetrics.ocr_accuracy].

        `predictions` may also be passed as `preds`.
        """
        self._add_texts(predictions, target, lengths, target_lengths, valid)

    def compute(self) -> tuple[Tensor, dict[str, Tensor]]:
        """Compute the accuracy and a dict of `rank_0`, `rank_1` and `rank_2`; NaN without texts."""
        return map_leaves(Tensor.float, super().compute())


class _EditMetric(_TextMetric):
    """The base of the edit distance metrics, which differ only in their accumulator."""

    _accumulator_class: ClassVar[type[EditDistanceAccumulator]]
    higher_is_better = False
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    def __init__(
        self,
        *,
        blank_class: int | None = 0,
        node: Any = None,
        alphabet: Alphabet | str | Iterable[str] | None = None,
        time_major: bool = False,
        ctc: bool | None = None,
        beam_width: int | None = None,
        target_format: TargetFormat | None = None,
        ignore_classes: Iterable[int] = (),
        start_class: int | None = None,
        end_class: int | None = None,
        separator: int | None = None,
        strip: bool = False,
        ignore_case: bool = False,
        ignore_spaces: bool = False,
        unicode_form: UnicodeForm | None = None,
        ignore_punctuation: bool = False,
        keep_characters: str | None = None,
        normalize: Callable[[str], str] | NormalizerName | None = None,
        word_unit: WordUnit = "word",
        character_unit: CharacterUnit = "code_point",
        merge_compounds: bool = False,
        diagnostics: bool = False,
        **kwargs: Any,
    ) -> None:
        settings, node_targets = _parse_settings(locals())
        accumulator = self._accumulator_class(settings, diagnostics=diagnostics)
        super().__init__(accumulator, node, node_targets, **kwargs)

    @accept_preds_alias
    def update(
        self,
        preds: Texts,
        target: Texts,
        *,
        lengths: InputArray | None = None,
        target_lengths: InputArray | None = None,
        valid: InputArray | None = None,
    ) -> None:
        """Add a batch, with the arguments of [`ocr_accuracy`][arraymetrics.ocr_accuracy].

        `preds` may also be passed as `predictions`.
        """
        self._add_texts(preds, target, lengths, target_lengths, valid)

    def compute(self) -> Tensor:
        """Compute the value over all batches as a float32 scalar; NaN before any update."""
        return super().compute().float()


class CharErrorRate(_EditMetric):
    """The total character edit distance divided by the total length of the targets.

    The settings are those of [`TextSettings`][arraymetrics.TextSettings], and `node` is as in
    [`OCRAccuracy`][arraymetrics.torch.OCRAccuracy]. Other keywords go to `torchmetrics.Metric`.

    Examples:
        >>> from arraymetrics.torch import CharErrorRate
        >>> CharErrorRate()(["stop"], ["shop"])
        tensor(0.2500)
    """

    _accumulator_class = CharErrorRateAccumulator


class WordErrorRate(_EditMetric):
    """The total word edit distance divided by the total number of words in the targets.

    The settings are those of [`TextSettings`][arraymetrics.TextSettings], and `node` is as in
    [`OCRAccuracy`][arraymetrics.torch.OCRAccuracy]. Other keywords go to `torchmetrics.Metric`.

    Examples:
        >>> from arraymetrics.torch import WordErrorRate
        >>> WordErrorRate()(["the cat sat"], ["the cat sat down"])
        tensor(0.2500)
    """

    _accumulator_class = WordErrorRateAccumulator


class NormalizedEditDistance(_EditMetric):
    """The mean over texts of the edit distance divided by the length of the longer text.

    The settings are those of [`TextSettings`][arraymetrics.TextSettings], and `node` is as in
    [`OCRAccuracy`][arraymetrics.torch.OCRAccuracy]. Other keywords go to `torchmetrics.Metric`.

    Examples:
        >>> from arraymetrics.torch import NormalizedEditDistance
        >>> NormalizedEditDistance()(["stop", "a"], ["shop", "ab"])
        tensor(0.3750)
    """

    _accumulator_class = NormalizedEditDistanceAccumulator


def _has_base_with_node(metric: _TextMetric) -> bool:
    """Return whether the constructor of another base class of `metric` takes `node`."""
    bases = type(metric).__mro__
    return "node" in list_constructor_keywords(bases[bases.index(Metric) :])


def _parse_settings(arguments: dict[str, Any]) -> tuple[TextSettings, NodeTargets | None]:
    """Build the settings from the `arguments` of a constructor, which include `node`."""
    node = arguments["node"]
    if node is None or (not hasattr(node, "encoder") and _has_base_with_node(arguments["self"])):
        return build_settings(TextSettings, arguments), None
    node_targets, alphabet = parse_node(node, arguments["alphabet"], arguments["blank_class"])
    if arguments["target_format"] == "classes":
        raise ValueError('With `node`, targets are character codes, not target_format="classes".')
    # Without an alphabet, the metric gets the encoder's classes.
    overrides = {"alphabet": alphabet, "target_format": None if alphabet is None else "codes"}
    return build_settings(TextSettings, arguments | overrides), node_targets
