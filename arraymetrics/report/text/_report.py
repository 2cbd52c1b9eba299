"""The report of one evaluation of texts."""

from __future__ import annotations

import copy
import functools
import math
import os
import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, cast, get_args

import numpy as np

from arraymetrics._core.arguments import check_choice, parse_non_negative_int, parse_positive_int
from arraymetrics._metrics.text.decoding.normalize import build_normalizer
from arraymetrics._metrics.text.decoding.separators import keeps_word_separators
from arraymetrics._metrics.text.settings import TextSettings
from arraymetrics._metrics.text.transcripts import Transcripts
from arraymetrics._metrics.text.unspaced_scripts import (
    count_unspaced_strings,
    iter_unspaced_warnings,
)
from arraymetrics.report import _html as html
from arraymetrics.report import _resampling as resampling
from arraymetrics.report._intervals import Interval, TooFewSamplesError
from arraymetrics.report._tables import Table, format_table
from arraymetrics.report.text._alignment import (
    AlignedPair,
    Confusion,
    build_aligners,
    insert_whitespace_edits,
)
from arraymetrics.report.text._counts import (
    OUTCOMES,
    Columns,
    EditCounts,
    compute_all_rates,
    compute_columns,
    compute_main_rates,
)
from arraymetrics.report.text._display import format_alignment, tag_alignment
from arraymetrics.report.text._edit_columns import build_edit_columns
from arraymetrics.report.text._tables import (
    build_confusion_table,
    build_edit_table,
    build_interval_table,
    build_summary_table,
    split_text_heading,
)
from arraymetrics.report.text._weighted import WeightedRates

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Unit = Literal["words", "characters"]

_COLUMN_PREFIXES = {"words": "word", "characters": "char"}
_MAX_ALIGNMENT_WIDTH = 2**31
_PRINTED_CONFUSION_COUNT = 10
_HTML_WORST_TEXT_COUNT = 50
# Two compared models may differ in alphabet and decoding, but not in what counts as an error.
_COMPARED_SETTINGS = (
    "ignore_case",
    "ignore_spaces",
    "ignore_punctuation",
    "keep_characters",
    "word_unit",
    "character_unit",
    "merge_compounds",
)


class TextReport:
    """The text metrics, with their errors by type and by text.

    Get one from [`text_report`][arraymetrics.text_report] or a metric's `report`, and print it.
    It holds the texts as they were compared, after any normalization.

    Attributes:
        ids (list): The id of each text, in the order of every column.
        unit (str): The default unit of confusions, alignments and the worst texts: `"words"`, or
            `"characters"` if the targets have fewer than two words on average. It may be set.
    """

    def __init__(
        self,
        texts: Transcripts,
        settings: TextSettings,
        ids: list[Hashable] | None = None,
        columns: Columns | None = None,
    ) -> None:
        if texts.confidences is not None:  # so that logits with NaN are below every threshold
            texts = texts._replace(confidences=np.nan_to_num(texts.confidences, nan=0))
        self._texts, self._settings = texts, settings
        self._aligners = build_aligners(texts)
        if columns is None:
            has_words = texts.has_words and keeps_word_separators(settings)
            columns = compute_columns(texts, has_words, self._aligners)
            if has_words and not texts.are_classes:
                count = count_unspaced_strings(texts.targets, build_normalizer(settings, True))
                for message in iter_unspaced_warnings(count, len(texts.targets)):
                    warnings.warn(message, stacklevel=3)
        self._columns = columns
        self.ids: list[Any] = list(range(len(texts.preds))) if ids is None else ids
        word_counts = columns.get("word_length")
        has_sentences = word_counts is not None and word_counts.sum() >= 2 * len(self)
        self.unit: Unit = "words" if has_sentences else "characters"

    def __len__(self) -> int:
        return len(self.ids)

    @functools.cached_property
    def summary(self) -> dict[str, float]:
        """`accuracy`, the three ranks, `cer`, `wer`, `mer`, `wil` and `normalized_edit_distance`.

        Without words, `wer`, `mer` and `wil` are omitted. Without texts, all are NaN.

        With H hits and E edits of words, the match error rate `mer` is E / (H + E). The word
        information lost `wil` is 1 - H * H / (target words * predicted words).
        """
        sums = {name: column.sum() for name, column in self._columns.items()}
        with np.errstate(invalid="ignore"):  # 0 / 0 without texts
            rates = compute_all_rates(sums)
        return {key: float(rate) if self.ids else math.nan for key, rate in rates.items()}

    @property
    def words(self) -> EditCounts | None:
        """The edits of words. None if the settings drop spaces, or classes have no `separator`."""
        return self._sum_edit_counts("word", "wer") if "wer" in self.summary else None

    @property
    def characters(self) -> EditCounts:
        """The edits of characters."""
        return self._sum_edit_counts("char", "cer")

    @functools.cached_property
    def per_text(self) -> dict[str, Any]:
        """Columns with a row for each text, as a data frame takes them.

        They are `id`, `target`, `pred`, `correct`, `cer`, `wer` and `normalized_edit_distance`;
        `char_hits`, `char_substitutions`, `char_deletions`, `char_insertions`, `char_errors`, the
        target's `char_length`, and the same for `word`; and from logits, `confidence`. Without an
        alphabet, a text is a list of classes.
        """
        texts = self._texts
        table: dict[str, Any] = {"id": list(self.ids)}
        for name, strings in (("target", texts.targets), ("pred", texts.preds)):
            table[name] = [list(map(ord, text)) if texts.are_classes else text for text in strings]
        table["correct"] = self._columns["rank_0"].copy()
        for key, rates in compute_all_rates(self._columns).items():
            if key in ("cer", "wer", "normalized_edit_distance"):
                table[key] = rates
        for name, column in self._columns.items():
            if name.startswith(("char_", "word_")):
                table[name] = column.copy()
        if texts.confidences is not None:
            table["confidence"] = texts.confidences.copy()
        return table

    def worst(self, n: int = 10, unit: Unit | None = None) -> list[dict[str, Any]]:
        """Return the rows of `per_text` for the `n` texts with the most errors.

        Texts without an error are never included.

        Args:
            n: The maximum number of rows.
            unit: Whether to count `"words"` or `"characters"`; by default the report's `unit`.
        """
        errors = self._get_error_counts(self._resolve_unit(unit))
        character_errors = self._get_error_counts("characters")  # these break ties
        row_count = min(parse_non_negative_int("n", n), int(np.count_nonzero(character_errors)))
        rows = np.lexsort((-character_errors, -errors))[:row_count]
        return [
            {
                name: column[row] if isinstance(column, list) else column.item(row)
                for name, column in self.per_text.items()
            }
            for row in rows.tolist()
        ]

    def confusions(self, n: int | None = 20, unit: Unit | None = None) -> list[Confusion]:
        """Return the most frequent errors as `(target, pred, count)`, with "" for a missing token.

        Args:
            n: The maximum number of confusions; None for all.
            unit: `"words"` or `"characters"`; by default the report's `unit`.
        """
        unit, edit_counts = self._resolve_unit(unit), Counter[AlignedPair]()
        for row in np.flatnonzero(self._get_error_counts(unit)).tolist():
            edits = self._aligners[unit].find_edits(*self._split_tokens(row, unit))
            edit_counts.update(edit for _, edit in edits)
        ranked = sorted((-count, edit.target, edit.pred) for edit, count in edit_counts.items())
        if n is not None:
            ranked = ranked[: parse_non_negative_int("n", n)]
        return [Confusion(target, pred, -negated_count) for negated_count, target, pred in ranked]

    def alignment(self, i: Hashable, unit: Unit | None = None, width: int = 100) -> str:
        """Format a target above its prediction. S, D and I mark the edits, `*` a missing token.

        A space is shown as `␣`, an isolated combining mark on `◌`, and a control character as an
        escape. Where two tokens may look equal, the code points that differ follow in brackets.

        Args:
            i: The text's id. If the ids are strings, its index is accepted too.
            unit: `"words"` or `"characters"`; by default the report's `unit`, or characters if
                the text differs only between its words.
            width: The number of columns of the terminal. A longer text is wrapped.
        """
        row = self._find_row(i)
        alignment = self._align_row(row, self._resolve_unit(unit or self._select_row_unit(row)))
        return format_alignment(alignment, parse_positive_int("width", width, _MAX_ALIGNMENT_WIDTH))

    def get_edits(self, index: Hashable, unit: Unit = "words") -> dict[str, Any]:
        """Return the alignment of one text as columns, as a data frame takes them.

        Args:
            index: The text's id. If the ids are strings, its index is accepted too.
            unit: `"words"` or `"characters"`.

        Returns:
            A row for each pair of aligned tokens, in order. `operation` is `"hit"`,
            `"substitution"`, `"deletion"` or `"insertion"`. `target_index` and `pred_index` count
            the tokens of each text from 0, and `target_token` and `pred_token` are the tokens.
            The missing half of an insertion or a deletion has -1 and `""`. A compound is one hit,
            with the index of its first word.
        """
        unit = self._resolve_unit(unit)
        has_compounds = unit == "words" and self._texts.merge_compounds
        separator = (self._texts.word_separator or " ") if has_compounds else None
        return build_edit_columns(self._align_row(self._find_row(index), unit), separator)

    def subset(self, ids_or_mask: Any) -> TextReport:
        """Return the report of some texts, selected by their ids or by a boolean for each text."""
        mask, texts = resampling.parse_subset_mask("text", self.ids, ids_or_mask), self._texts
        rows = np.flatnonzero(mask).tolist()
        texts = texts._replace(
            preds=[texts.preds[row] for row in rows],
            targets=[texts.targets[row] for row in rows],
            confidences=None if texts.confidences is None else texts.confidences[mask],
        )
        columns = {name: column[mask] for name, column in self._columns.items()}
        report = TextReport(texts, self._settings, [self.ids[row] for row in rows], columns)
        report.unit, report._aligners = self.unit, self._aligners
        return report

    def interval(
        self, resamples: int = 1000, level: float = 0.95, seed: int = 0
    ) -> dict[str, Interval]:
        """Compute confidence intervals `(low, high)` for `wer`, `cer` and `accuracy`.

        It resamples the texts, and so needs at least two.

        Args:
            resamples: The number of resamples to draw, from 20.
            level: The confidence level: how often an interval should contain the true value.
            seed: The same seed gives the same resamples.
        """
        return resampling.compute_intervals(self._build_resampling_items(), resamples, level, seed)

    def by_confidence(self) -> dict[str, np.ndarray]:
        """Compute the rates of the texts at or above each confidence threshold. It needs logits.

        A text's confidence is that of `ctc_confidence`, also with `beam_width`, or 0 if its logits
        have NaN.

        Returns:
            A row for each `confidence` that occurs, highest first, with the fraction of the texts
            that are `kept`, and their `accuracy`, `cer` and `wer`.
        """
        if (confidences := self._texts.confidences) is None:
            raise ValueError("Confidences need logits, but the predictions were already decoded.")
        order = np.argsort(-confidences, kind="stable")
        sorted_confidences = confidences[order]
        # The last row of each run of equal confidences.
        last_rows = np.flatnonzero(np.diff(sorted_confidences, append=-1))
        sums = {name: np.cumsum(column[order])[last_rows] for name, column in self._columns.items()}
        return {
            "confidence": sorted_confidences[last_rows],
            "kept": (last_rows + 1) / max(len(self), 1),
            **compute_main_rates(sums),
        }

    def plot_confidence(self, ax: Axes | None = None) -> Axes:
        """Plot accuracy against the fraction of texts kept. It needs logits, and the extra `plot`.

        Args:
            ax: Where to draw; by default on a new figure.
        """
        from arraymetrics.report.text._plots import plot_confidence_curve

        return plot_confidence_curve(ax, self.by_confidence())

    def plot(self, figure: Figure | None = None) -> Figure:
        """Draw `plot_confidence` on an empty `figure`; by default on a new one from pyplot."""
        if figure is None:
            return cast("Figure", self.plot_confidence().figure)
        figure.set_size_inches(7, 5.5)
        figure.set_layout_engine("constrained")
        self.plot_confidence(figure.subplots())
        return figure

    def to_dict(self) -> dict[str, float]:
        """Return finite numbers to log: `summary`, `texts`, and counts such as `word_deletions`."""
        rates = {key: rate for key, rate in self.summary.items() if math.isfinite(rate)}
        count_names = [name for name in self._columns if name.endswith(("texts", *OUTCOMES))]
        return rates | {name: int(self._columns[name].sum()) for name in count_names}

    def save_html(self, path: str | os.PathLike[str], unit: Unit | None = None) -> None:
        """Save one self-contained page, with intervals, confusions and the 50 worst texts.

        Args:
            path: The file to write.
            unit: `"words"` or `"characters"`; by default the report's `unit`.
        """
        report = copy.copy(self)
        report.unit = self._resolve_unit(unit)
        html.save_page(path, "Text report", report._build_html_sections())

    def __repr__(self) -> str:
        return "\n\n".join(map(format_table, self._build_printed_tables()))

    def _repr_html_(self) -> str:
        return html.render_fragment(self._build_printed_tables())

    def _build_summary_tables(self) -> list[Table]:
        return [
            build_summary_table(self.summary, len(self)),
            build_edit_table(self.words, self.characters),
        ]

    def _build_printed_tables(self) -> list[Table]:
        """Build the tables that a terminal or a notebook shows."""
        tables = self._build_summary_tables()
        if confusions := self.confusions(_PRINTED_CONFUSION_COUNT):
            tables.append(build_confusion_table(confusions, self.unit))
        return tables

    def _build_html_sections(self, worst_count: int | None = None) -> dict[str, list[html.Part]]:
        """Build the content of the HTML page by heading, with up to `worst_count` worst texts."""
        sections: dict[str, list[html.Part]] = {"Summary": [*self._build_summary_tables()]}
        try:
            sections["Summary"].append(build_interval_table(self.summary, self.interval()))
        except TooFewSamplesError as error:
            sections["Summary"].append(str(error))
        if self._texts.confidences is not None:
            sections["Confidence"] = [self._build_html_plot()]
        units: list[Unit] = ["words", "characters"] if self.unit == "words" else [self.unit]
        for unit in units:
            if confusions := self.confusions(unit=unit):
                table = build_confusion_table(confusions, unit)
                sections.setdefault("Confusions", []).append(table)
        if rows := self.worst(_HTML_WORST_TEXT_COUNT if worst_count is None else worst_count):
            sections["Worst texts"] = self._build_html_alignments(rows)
        return sections

    def _build_html_plot(self) -> html.Part:
        """Build the confidence plot, or a hint if matplotlib is not installed."""
        if not find_spec("matplotlib"):
            return "The plot needs matplotlib. Install arraymetrics with its `plot` extra."
        from matplotlib.figure import Figure

        return html.Image(self.plot(Figure()), "Accuracy against the fraction of texts kept")

    def _build_html_alignments(self, rows: list[dict[str, Any]]) -> list[html.Part]:
        """Build a legend, and then a heading and a tagged alignment for each row of `worst`."""
        legend = [("only in the target", "del"), (" ", "span"), ("only in the prediction", "ins")]
        parts: list[html.Part] = [html.TaggedText(legend)]
        texts = self._texts
        for values in rows:
            row = self._find_row(values["id"])
            unit = self._select_row_unit(row)
            alignment = self._align_row(row, unit)
            if unit == "words" and texts.word_separator is None and texts.word_unit == "word":
                alignment = insert_whitespace_edits(alignment, texts.preds[row], texts.targets[row])
            parts.append(html.TaggedText([(part, "b") for part in split_text_heading(values)]))
            separator = " " if unit == "words" or texts.are_classes else ""
            parts += tag_alignment(alignment, unit, separator)
        return parts

    def _build_resampling_items(self) -> resampling.Items:
        """Describe the texts for resampling, which `interval` and `compare` use."""
        settings = {name: getattr(self._settings, name) for name in _COMPARED_SETTINGS}
        return resampling.Items(
            "text", self.ids, self._texts.targets, settings, WeightedRates(self._columns)
        )

    def _sum_edit_counts(self, prefix: str, rate_key: str) -> EditCounts:
        """Sum the outcome columns that start with `prefix`, and add `summary[rate_key]`."""
        hits, substitutions, deletions, insertions = (
            int(self._columns[f"{prefix}_{outcome}"].sum()) for outcome in OUTCOMES
        )
        return EditCounts(hits, substitutions, deletions, insertions, self.summary[rate_key])

    def _get_error_counts(self, unit: Unit) -> np.ndarray:
        return self._columns[f"{_COLUMN_PREFIXES[unit]}_errors"]

    def _resolve_unit(self, unit: Unit | None) -> Unit:
        """Validate the argument `unit`, and replace None by the report's default."""
        unit = self.unit if unit is None else unit
        check_choice("unit", unit, get_args(Unit))
        if unit == "words" and "wer" not in self.summary:
            raise ValueError(
                'Got unit="words", but the texts have no words: the settings drop spaces, or the '
                "classes have no `separator`."
            )
        return unit

    def _select_row_unit(self, row: int) -> Unit:
        """Return the report's `unit`, or characters if only they show the errors of this text."""
        unit = self._resolve_unit(None)
        is_hidden = (
            self._get_error_counts("characters")[row] and not self._get_error_counts(unit)[row]
        )
        return "characters" if is_hidden else unit

    def _align_row(self, row: int, unit: Unit) -> list[AlignedPair]:
        return self._aligners[unit].align_tokens(*self._split_tokens(row, unit))

    def _split_tokens(self, row: int, unit: Unit) -> Sequence[Sequence[str]]:
        """Return the tokens of a prediction and those of its target, with classes as decimals."""
        strings = [self._texts.preds[row], self._texts.targets[row]]
        split = self._texts.split_words if unit == "words" else self._texts.split_characters
        pair: list[Sequence[str]] = list(split(strings))
        if self._texts.are_classes:
            return [["-".join(map(str, map(ord, token))) for token in tokens] for tokens in pair]
        return pair

    @functools.cached_property
    def _row_by_id(self) -> dict[Hashable, int]:
        return {text_id: row for row, text_id in enumerate(self.ids)}

    def _find_row(self, id_or_index: Any) -> int:
        """Return the row of the text with this id or, if the ids are strings, at this index."""
        key = resampling.to_builtin_id(id_or_index)
        if key in self._row_by_id:
            return self._row_by_id[key]
        is_index = isinstance(key, int) and -len(self) <= key < len(self)
        if is_index and isinstance(self.ids[key], str):
            return key
        raise ValueError(f"No text of this report has the id {key!r}.")
