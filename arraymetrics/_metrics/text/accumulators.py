"""The accumulators of the text metrics.

`TextAccumulator` converts a batch of arrays or of strings to a `SampleTable`, and validates it.
Each subclass selects its terms and its ratio from `formulas.py`.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from arraymetrics._array.backend import is_host, is_on_accelerator, is_traced
from arraymetrics._array.jit import jit_or_view_as_numpy
from arraymetrics._array.pytree import get_first_leaf, list_leaves, map_leaves
from arraymetrics._array.transfer import read_scalars, to_same_device
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Column, Deferred, Layout, State, Table
from arraymetrics._core.arguments import as_flag
from arraymetrics._core.evaluation import compute_batch_state, validate_state
from arraymetrics._metrics.text.decoding.normalize import build_normalizer
from arraymetrics._metrics.text.decoding.rows import TextRows, check_input_formats, read_rows
from arraymetrics._metrics.text.decoding.separators import keeps_word_separators
from arraymetrics._metrics.text.decoding.strings import (
    normalize_pairs,
    remove_special_tokens,
    select_preprocessing_settings,
)
from arraymetrics._metrics.text.decoding.tokenize import remap_nan_token, tokenize_rows
from arraymetrics._metrics.text.formulas import (
    RANKS,
    compute_character_terms,
    compute_error_rate,
    compute_normalized_distance_terms,
    compute_rank_fractions,
    compute_rank_terms,
    compute_text_mean,
    compute_word_terms,
    sum_terms,
)
from arraymetrics._metrics.text.inputs.batch import ArrayBatch, StringBatch, parse_batches
from arraymetrics._metrics.text.inputs.tokens import TokenBatch
from arraymetrics._metrics.text.sample_table import ArrayTable, SampleTable, StringTable
from arraymetrics._metrics.text.settings_accumulator import TextSettingsAccumulator
from arraymetrics._metrics.text.transcripts import (
    TRANSCRIPT_TABLES,
    Transcripts,
    build_transcript_tables,
)
from arraymetrics._metrics.text.validation import (
    ERROR_MESSAGES,
    VALIDATION_COUNTERS,
    Counters,
    count_array_problems,
    count_string_problems,
    describe_error_location,
    detect_epoch_errors,
    iter_warning_messages,
)

if TYPE_CHECKING:
    from arraymetrics._core.padding import PadSizes


@dataclass(frozen=True)
class TextAccumulator(TextSettingsAccumulator):
    """A metric whose counters are sums over pairs of texts.

    Most array operations cost about as much for many texts as for few. An eager batch is therefore
    only reduced to rows of integers, and buffered until it can be measured with others.

    Attributes:
        diagnostics: Whether the state also stores the texts, for a report.
        counter_columns: The counters of the metric: one for each term, and the number of texts.
        text_counter_name: The name of the counter that holds the number of texts.
        counts_words: Whether the metric compares words instead of characters.
    """

    diagnostics: bool = field(default=False, kw_only=True)
    counter_columns: ClassVar[Mapping[str, Column]]
    text_counter_name: ClassVar[str] = "texts"
    counts_words: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "diagnostics", as_flag("diagnostics", self.diagnostics))
        super().__post_init__()

    @property
    def needs_frame_counts(self) -> bool:
        """Whether the result depends on the number of frames of each prediction."""
        return False

    @property
    def host_setting(self) -> str | None:
        """The setting, if any, for which the texts can be compared only as strings on the host."""
        if self.counts_words:
            return "merge_compounds=True" if self.settings.merge_compounds else None
        return 'character_unit="grapheme"' if self.settings.character_unit == "grapheme" else None

    @abstractmethod
    def compute_terms(self, table: SampleTable) -> dict[str, Array]:
        """Compute what each text adds to each counter, as columns `[text]`."""

    def get_layout(self, like: Array) -> Layout:
        """Return the counters and, with `diagnostics`, the tables of the texts."""
        counters = {**self.counter_columns, **VALIDATION_COUNTERS, **self.get_checksum_columns()}
        return Layout(counters, TRANSCRIPT_TABLES if self.diagnostics else {})

    def prepare_batches(
        self,
        like: Array,
        preds: Any,
        target: Any,
        lengths: Any = None,
        target_lengths: Any = None,
        valid: Any = None,
    ) -> Iterator[ArrayBatch | State]:
        """Parse the arguments of `update`, and yield batches or their measured states.

        Inputs on the host are measured there, so that only their counters go to the device.
        """
        for batch in parse_batches(
            self.settings, self.counts_words, like, preds, target, lengths, target_lengths, valid
        ):
            if isinstance(batch, StringBatch):
                yield self._measure_strings(batch)
            elif self.settings.normalize is not None or self.host_setting:
                yield self._measure_as_strings(batch)
            elif not is_host(like) and is_host(get_first_leaf(batch)):
                yield compute_batch_state(self, batch)
            else:
                yield batch

    def measure_batch(self, batch: ArrayBatch) -> State:
        """Compute the state of one batch of arrays."""
        return self._measure_rows(self._read_rows(batch))

    @jit_or_view_as_numpy  # so that CPU tensors are read through NumPy views
    def defer_batch(self, batch: ArrayBatch) -> Deferred | None:
        """Reduce a batch to rows for the buffer, unless its predictions are strings."""
        return None if isinstance(batch.preds, TokenBatch) else self._read_rows(batch).to_deferred()

    def measure_deferred(self, tables: tuple[Table, ...]) -> State:
        """Compute the state of the buffered rows."""
        return self._measure_rows(TextRows.from_buffer(tables[0]))

    def pad_arguments(self, arguments: Mapping[str, Any], sizes: "PadSizes") -> dict[str, Any]:
        """Pad `preds` and `target` to `batch_size` texts of one width."""
        from arraymetrics._metrics.text.batch_padding import pad_texts  # only `pad_batch` needs it

        return pad_texts(
            self.settings,
            arguments,
            sizes,
            counts_words=self.counts_words,
            needs_frame_counts=self.needs_frame_counts,
        )

    def consolidate_state(self, state: State) -> State:
        """Add the errors that only the sums over all batches show."""
        errors = detect_epoch_errors(self.text_counter_name, state.counters)
        return State(state.counters | errors, state.tables)

    def get_error_messages(self) -> Mapping[str, str]:
        """Return the message of each error counter."""
        return ERROR_MESSAGES

    def locate_error(self, error: str, state: State) -> str:
        """Name the argument and the text of the first invalid value."""
        return describe_error_location(error, state.counters)

    def iter_warnings(self, counts: Mapping[str, float], state: State) -> Iterable[str]:
        """Yield the warnings about NaN, empty texts and mismatched conventions."""
        return iter_warning_messages(counts, counts[self.text_counter_name])

    def read_transcripts(self, state: State) -> Transcripts:
        """Read the texts that `state` stores. This raises and warns as `compute` does."""
        if not self.diagnostics:
            raise ValueError(
                "A report needs the texts, which the metric stores only with diagnostics=True."
            )
        return Transcripts.from_tables(self.settings, validate_state(self, state).tables)

    def _compute_counters(self, table: SampleTable) -> Counters:
        """Compute `counter_columns` for one batch."""
        return sum_terms(self.compute_terms(table)) | {self.text_counter_name: table.count_texts()}

    def _read_rows(self, batch: ArrayBatch) -> TextRows:
        return read_rows(
            self.settings, batch, self.counts_words, self.needs_frame_counts, self.diagnostics
        )

    def _measure_rows(self, rows: TextRows) -> State:
        """Decode, normalize and compare rows of integers on their device."""
        pairs = tokenize_rows(self.settings, rows)
        tables: dict[str, Table] = {}
        if self.diagnostics:
            tables = build_transcript_tables(pairs, rows.confidences, rows.valid)
        pairs = remap_nan_token(pairs, rows)
        problem_counts = count_array_problems(pairs, rows, self.counts_words)
        return State(self._compute_counters(ArrayTable(pairs, rows.valid)) | problem_counts, tables)

    def _measure_strings(self, batch: StringBatch) -> State:
        """Compute the state of a batch whose predictions and targets are both strings."""
        check_input_formats(self.settings, "strings", "strings", self.needs_frame_counts)
        preds, cut_pred_count = remove_special_tokens(self.settings, batch.preds)
        targets, cut_target_count = remove_special_tokens(self.settings, batch.target)
        problem_counts = {"cut_preds": cut_pred_count, "cut_target": cut_target_count}
        if build_normalizer(self.settings, True).is_control_code is not None:
            # Strings do not prove that the integer targets of other batches are codes.
            problem_counts["not_codes"] = len(preds)
        return self._measure_transcripts(Transcripts(preds, targets), problem_counts)

    def _measure_as_strings(self, batch: ArrayBatch) -> State:
        """Decode arrays on their device, then normalize and compare them on the host."""
        check_host_access(self, list_leaves(batch))
        has_user_function, decoding_settings = self.settings.normalize is not None, self.settings
        if has_user_function:
            decoding_settings = select_preprocessing_settings(self.settings)
        decoded = compute_batch_state(TranscriptAccumulator(decoding_settings), batch)
        texts = Transcripts.from_tables(decoding_settings, decoded.tables)
        if texts.are_classes:  # raises, because `normalize` needs an alphabet
            check_input_formats(self.settings, "logits", "classes", crops=False)
        counts = {name: int(count) for name, count in read_scalars(decoded.counters).items()}
        del counts[TranscriptAccumulator.text_counter_name]
        if has_user_function:  # which may remove them
            counts["unknown_characters"] = 0
        state = self._measure_transcripts(texts, counts)
        if self.diagnostics:  # set only by the streaming classes and the report, which move states
            return state
        return map_leaves(lambda count: to_same_device(count, get_first_leaf(batch)), state)

    def _measure_transcripts(self, texts: Transcripts, problem_counts: dict[str, int]) -> State:
        """Normalize and compare strings on the host.

        Args:
            texts: The strings, without special tokens.
            problem_counts: The validation counters of the steps that produced `texts`.
        """
        normalizer = build_normalizer(self.settings, True)
        preds, targets = normalize_pairs(self.settings, texts.preds, texts.targets)
        texts = Transcripts.from_strings(self.settings, preds, targets, texts.confidences)
        counts = {
            **problem_counts,
            **count_string_problems(texts, normalizer, self.counts_words),
            **self._compute_counters(StringTable(texts)),
            **self.get_checksum_counts(),
        }
        counters = {name: np.asarray(count)[()] for name, count in counts.items()}
        return State(counters, texts.to_tables() if self.diagnostics else {})


@dataclass(frozen=True)
class TranscriptAccumulator(TextAccumulator):
    """Stores the decoded texts without comparing them."""

    diagnostics: bool = True
    is_streaming: bool = field(default=False, kw_only=True, repr=False)
    name = "Transcription"
    counter_columns: ClassVar = {"texts": Column()}

    @property
    def host_setting(self) -> None:
        """None, since nothing is compared."""

    def compute_terms(self, table: SampleTable) -> dict[str, Array]:
        """Return no terms."""
        return {}

    def finalize_state(self, state: State) -> Array:
        """Return the number of texts."""
        return state.counters["texts"]


@dataclass(frozen=True)
class OCRAccuracyAccumulator(TextAccumulator):
    """The fractions of texts with exactly 0, 1 and 2 mismatched positions."""

    crop_targets: bool = False
    name = "OCRAccuracy"
    counter_columns = dict.fromkeys((*RANKS, "total"), Column())
    text_counter_name = "total"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "crop_targets", as_flag("crop_targets", self.crop_targets))
        if self.crop_targets and self.settings.normalize is not None:
            raise ValueError(
                "crop_targets=True counts frames, so it cannot be combined with `normalize`, which "
                "may change the length of a text"
            )
        if self.crop_targets and self.settings.character_unit == "grapheme":
            raise ValueError(
                "crop_targets=True counts frames, so it cannot be combined with "
                'character_unit="grapheme", in which a character may take several frames'
            )

    @property
    def needs_frame_counts(self) -> bool:
        """Whether the targets are cropped to the frames of their predictions."""
        return self.crop_targets

    def read_transcripts(self, state: State) -> Transcripts:
        """Read the stored texts, which are not cropped. Raise if cropping changed the ranks."""
        texts = super().read_transcripts(state)
        if self.crop_targets:
            terms = compute_rank_terms(StringTable(texts))
            if any(
                int(np.asarray(terms[rank]).sum()) != int(state.counters[rank]) for rank in RANKS
            ):
                raise ValueError(
                    "A report compares entire targets, so its ranks would differ from those of "
                    "crop_targets=True. Pass crop_targets=False to get a report."
                )
        return texts

    def compute_terms(self, table: SampleTable) -> dict[str, Array]:
        """Flag the texts of each rank."""
        return compute_rank_terms(table)

    def finalize_state(self, state: State) -> tuple[Array, dict[str, Array]]:
        """Return the accuracy, and the fraction of the texts in each rank."""
        fractions = compute_rank_fractions(state.counters, state.counters["total"])
        return fractions["rank_0"], fractions


class EditDistanceAccumulator(TextAccumulator):
    """The base class of the metrics that are computed from edit distances."""


class CharErrorRateAccumulator(EditDistanceAccumulator):
    """The number of character edits divided by the total length of the targets."""

    name = "CharErrorRate"
    counter_columns = dict.fromkeys(("errors", "total", "texts"), Column())

    def compute_terms(self, table: SampleTable) -> dict[str, Array]:
        """Count the character edits and the target characters of each text."""
        return compute_character_terms(table)

    def finalize_state(self, state: State) -> Array:
        """Return the error rate."""
        counters = state.counters
        return compute_error_rate(counters["errors"], counters["total"], counters["texts"])


@dataclass(frozen=True)
class WordErrorRateAccumulator(CharErrorRateAccumulator):
    """The number of word edits divided by the total number of words in the targets."""

    name = "WordErrorRate"
    counts_words = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.settings.ignore_spaces:
            raise ValueError("ignore_spaces=True leaves no words to count")
        if not keeps_word_separators(self.settings):
            raise ValueError(
                f"keep_characters={self.settings.keep_characters!r} needs a space, or it leaves no "
                "words to count"
            )

    def compute_terms(self, table: SampleTable) -> dict[str, Array]:
        """Count the word edits and the target words of each text."""
        return compute_word_terms(table)


class NormalizedEditDistanceAccumulator(EditDistanceAccumulator):
    """The mean over texts of the edit distance divided by the length of the longer text."""

    name = "NormalizedEditDistance"
    counter_columns: ClassVar = {"shares": Column("float"), "texts": Column()}

    def compute_terms(self, table: SampleTable) -> dict[str, Array]:
        """Compute the normalized edit distance of each text."""
        return compute_normalized_distance_terms(table)

    def finalize_state(self, state: State) -> Array:
        """Return the mean normalized edit distance."""
        return compute_text_mean(state.counters["shares"], state.counters["texts"])


def check_host_access(accumulator: TextAccumulator, arrays: list[Array]) -> None:
    """Raise `ValueError` unless `normalize` or the `host_setting` may read `arrays`."""
    is_in_trace = any(map(is_traced, arrays))
    if accumulator.settings.normalize is not None:  # documented to copy from an accelerator
        if is_in_trace:
            raise ValueError(
                "normalize runs on the host, so it cannot be traced. Call the metric outside jit, "
                "or use ignore_case, ignore_punctuation and keep_characters, which can be traced."
            )
    elif is_in_trace or any(map(is_on_accelerator, arrays)):
        location = "traced" if is_in_trace else "on an accelerator"
        raise ValueError(
            f"{accumulator.host_setting} runs on the host, but the inputs are {location}. Pass "
            "strings, NumPy arrays or CPU tensors, outside jit. To copy less than the logits, pass "
            "their argmax with ctc=True."
        )
