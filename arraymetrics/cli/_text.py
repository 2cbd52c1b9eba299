"""Score hypotheses against their references: WER, CER and where they differ."""

import argparse
import shutil
import warnings
from pathlib import Path
from typing import Any, get_args

from arraymetrics._metrics.text.settings import CharacterUnit, TextSettings, WordUnit
from arraymetrics.cli._comparison import flatten_differences, format_model_names
from arraymetrics.cli._gates import (
    ModelResults,
    add_gate_arguments,
    enforce_gates,
    find_gate_failures,
)
from arraymetrics.cli._normalization import add_normalization_arguments, read_normalization_settings
from arraymetrics.cli._output import add_output_arguments, format_json, parse_count, print_and_save
from arraymetrics.cli._text_warnings import (
    warn_about_emptied_references,
    warn_about_unicode_variants,
)
from arraymetrics.io._transcripts.formats import READABLE_FORMATS
from arraymetrics.io._transcripts.pairing import read_transcripts
from arraymetrics.io._transcripts.parsers import TranscriptSource
from arraymetrics.report._comparison import build_comparison, describe_models
from arraymetrics.report._html import save_page
from arraymetrics.report._tables import format_table
from arraymetrics.report.text import TextReport, text_report
from arraymetrics.report.text._tables import format_rate, format_text_heading

_ERROR_KEYS = ("wer", "cer", "mer", "wil", "normalized_edit_distance")
_GATED_KEYS = (*_ERROR_KEYS, "accuracy")
_DEFAULT_TERMINAL_WIDTH = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `arraymetrics text` to `parser`."""
    add = parser.add_argument
    add("references", type=Path, metavar="REFERENCES", help="a file or directory of true texts")
    add("hypotheses", type=Path, metavar="HYPOTHESES", help="the same for the model's texts")
    add("--worst", type=parse_count, metavar="N", help="show the N texts with the most errors")
    add("--unit", choices=["words", "characters"], help="for confusions, --worst and --html")
    add("--compare", type=Path, metavar="OTHER", help="a second model's texts, to compare")
    add(
        "--skip-empty-references",
        action="store_true",
        help="leave out the samples whose reference is empty after normalization",
    )
    add_output_arguments(parser)
    # An HTML file in a directory of inputs may be hOCR, so it is never replaced.
    parser.get_default("output_suffixes")["html"] = ()
    add_gate_arguments(parser, "--fail-over", "--fail-under", "--max-rise", "--max-drop")

    boolean = argparse.BooleanOptionalAction
    add = parser.add_argument_group("reading the files").add_argument
    add("--format", choices=READABLE_FORMATS, help="default: by the suffix or the content")
    for name, default in (("id", "id"), ("reference", "text"), ("hypothesis", "text")):
        description = f"the JSON key or the column of each {name} (default: {default})"
        add(f"--{name}-key", metavar="NAME", help=description)
    add("--header", action=boolean, help="whether the first row of each file is a header")
    add("--quoted", action=boolean, help="whether quotes around a text are CSV-style quoting")

    add_normalization_arguments(parser, strip=True, ignore_case=False)

    add = parser.add_argument_group("splitting the texts").add_argument
    add(
        "--word-unit",
        choices=get_args(WordUnit),
        default=TextSettings.word_unit,
        help="with mixed, each CJK character is a word",
    )
    add(
        "--character-unit",
        choices=get_args(CharacterUnit),
        default=TextSettings.character_unit,
        help="with grapheme, a letter with its marks or an emoji sequence is one character",
    )
    add("--merge-compounds", action="store_true", help='let "white paper" match "whitepaper"')


def run_command(options: argparse.Namespace) -> None:
    """Read the files, evaluate each file of hypotheses, and output the results."""
    paths = [options.references, options.hypotheses]
    if options.compare:
        paths.append(options.compare)
    text_keys = [options.reference_key, options.hypothesis_key, options.hypothesis_key]
    sources = [
        TranscriptSource(
            path, options.format, options.id_key, text_key, options.header, options.quoted
        )
        for path, text_key in zip(paths, text_keys, strict=False)
    ]
    ids, (references, *hypotheses_by_file) = read_transcripts(sources)
    settings = read_normalization_settings(options)
    for name in ("word_unit", "character_unit", "merge_compounds"):
        settings[name] = getattr(options, name)
    reports = [text_report(texts, references, ids, **settings) for texts in hypotheses_by_file]
    if reports[0].words is None and (options.merge_compounds or options.word_unit == "mixed"):
        raise ValueError(
            "--merge-compounds and --word-unit apply to words, but there are none with "
            "--ignore-spaces, or with --keep-characters unless it lists the space."
        )
    if options.skip_empty_references:
        reports = _skip_empty_references(reports)
    elif options.normalize is not None:
        warn_about_emptied_references(references, reports[0].per_text["target"])
    reports[0].unit = reports[0]._resolve_unit(options.unit)
    if not options.unicode_form:
        for report in reports:
            warn_about_unicode_variants(report.per_text["pred"], report.per_text["target"])
    models = [
        ModelResults(
            path, {key: rate for key, rate in report.summary.items() if key in _GATED_KEYS}
        )
        for path, report in zip(paths[1:], reports, strict=True)
    ]
    failures = find_gate_failures(options, models, _ERROR_KEYS)
    _output_results(options, reports[0], reports[1:])
    enforce_gates(failures)


def _skip_empty_references(reports: list[TextReport]) -> list[TextReport]:
    """Return `reports`, which share their targets, without the samples whose target is empty."""
    has_text = [bool(target.strip()) for target in reports[0].per_text["target"]]
    if not any(has_text):
        raise ValueError("Every reference is empty, so --skip-empty-references leaves no sample.")
    if skipped_count := has_text.count(False):
        message = f"Skipped {skipped_count:,} of {len(has_text):,} samples for an empty reference."
        warnings.warn(message, stacklevel=2)
    return [report.subset(has_text) for report in reports]


def _output_results(
    options: argparse.Namespace, report: TextReport, other_reports: list[TextReport]
) -> None:
    """Print `report` and its comparison with `other_reports`, and save the page of `--html`."""
    json_values: dict[str, Any] = dict(report.to_dict())
    comparisons = []
    for other in other_reports:
        comparison = build_comparison(
            report._build_resampling_items(), other._build_resampling_items()
        )
        title = describe_models(format_model_names(options.hypotheses, options.compare))
        comparisons.append(comparison.build_table(title, "metric", format_rate))
        json_values |= {f"other_{key}": value for key, value in other.to_dict().items()}
        json_values |= flatten_differences(comparison.differences)

    def save_html(path: Path) -> None:
        sections = report._build_html_sections(options.worst)
        sections["Summary"] += comparisons
        save_page(path, f"Text report: {options.hypotheses.name}", sections)

    if options.json:
        if options.worst is not None:
            json_values["worst"] = [row["id"] for row in report.worst(options.worst)]
        output = format_json(json_values)
    else:
        worst_texts = _format_worst_texts(report, options.worst or 0)
        output = "\n\n".join([str(report), *map(format_table, comparisons), *worst_texts])
    print_and_save(output, (options.html, save_html))


def _format_worst_texts(report: TextReport, count: int) -> list[str]:
    """Format a heading and an alignment for each of the `count` texts with the most errors."""
    width = shutil.get_terminal_size((_DEFAULT_TERMINAL_WIDTH, 0)).columns
    return [
        f"{format_text_heading(row)}\n{report.alignment(row['id'], width=width)}"
        for row in report.worst(count)
    ]
