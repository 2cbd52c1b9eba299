"""The public function that reads references and hypotheses."""

from pathlib import Path
from typing import NamedTuple

from arraymetrics._core.arguments import check_choice
from arraymetrics.io._directories import PathLike
from arraymetrics.io._transcripts.formats import READABLE_FORMATS, FormatName
from arraymetrics.io._transcripts.pairing import read_transcripts
from arraymetrics.io._transcripts.parsers import TranscriptSource


class PairedTexts(NamedTuple):
    """Texts from files, in the order of the arguments of `text_report`.

    Attributes:
        preds: The hypotheses.
        target: The references.
        ids: The id, the file name or the line number of each text.
    """

    preds: list[str]
    target: list[str]
    ids: list[str] | list[int]


def load_transcripts(
    references: PathLike,
    hypotheses: PathLike,
    *,
    format: FormatName | None = None,
    id_key: str | None = None,
    reference_key: str | None = None,
    hypothesis_key: str | None = None,
    header: bool | None = None,
    quoted: bool | None = None,
) -> PairedTexts:
    """Read and pair texts as `arraymetrics text` does, whose options the keywords are.

    A file that identifies no format has that of the other file. A first row that names an id and a
    text is a header. If it has the names of the keys, the columns may be in any order, among
    others. Quotes are a spreadsheet's quoting if cells have doubled quotes inside, or if every cell
    is quoted. They are part of the texts if the file has a bare quote. An empty last line is a text
    if the other file has a text there.

    In directories, names are compared without their suffix, and without `.gt`, `.ref`, `.hyp`,
    `.pred`, `.ocr`, `.alto`, `.page`, `.hocr` or an image's or recording's suffix before it. ALTO's
    `SUBS_CONTENT` is not used.

    Args:
        references: A file with a text in each line, a page, subtitles, or a directory or zip file
            with a file for each text.
        hypotheses: The same for the model's texts.
        format: By default, the suffix or the content decides. With `"text"`, a plain file is one
            text.
        id_key: The JSON key or the column of the ids; by default `id`.
        reference_key: The JSON key or the column of the references; by default `text`.
        hypothesis_key: The same for the hypotheses.
        header: Whether the first row of each file is a header.
        quoted: Whether quotes around a text are a spreadsheet's quoting.

    Raises:
        OSError: If a file cannot be read.
        ValueError: If a file is invalid or ambiguous, or a text has no counterpart.
    """
    if format is not None:
        check_choice("format", format, READABLE_FORMATS)
    ids, (target, preds) = read_transcripts(
        [
            TranscriptSource(Path(path), format, id_key, text_key, header, quoted)
            for path, text_key in ((references, reference_key), (hypotheses, hypothesis_key))
        ]
    )
    return PairedTexts(preds, target, ids)
