"""The lines of all label files or all prediction files, as numbers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from arraymetrics._core.progress import ProgressCallback
from arraymetrics.io._directories import File
from arraymetrics.io._fields import NumberLines, read_numbers
from arraymetrics.io._file_parsing import parse_file_batches
from arraymetrics.io._lines import make_field_count_error, make_line_error

_FILES_PER_BATCH = 32  # a worker then returns few, large arrays


class Rows(NamedTuple):
    """N lines of any lengths, in order of image."""

    paths: Mapping[int, str]  # by image index
    images: np.ndarray  # [N]
    line_numbers: np.ndarray  # [N]
    counts: np.ndarray  # [N], the number of fields
    starts: np.ndarray  # [N], the index in `values` of the first field
    values: np.ndarray

    def get_columns(self, start: int, stop: int) -> np.ndarray:
        """Return the fields in a range that every line has, as `[N, stop - start]`."""
        return self.values[self.starts[:, None] + np.arange(start, stop)]

    def reject_lines(
        self, is_invalid: np.ndarray, reason: str, values: np.ndarray | None = None
    ) -> None:
        """Raise for the first invalid line. Its entry of `values [N]` fills `{}` in `reason`."""
        if is_invalid.any():
            row = is_invalid.argmax()
            reason = reason if values is None else reason.format(values[row])
            raise make_line_error(self.paths[self.images[row]], self.line_numbers[row], reason)

    def require_counts(self, is_valid: np.ndarray, expected: str) -> None:
        """Raise for the first line whose number of fields is not valid."""
        if not is_valid.all():
            row = is_valid.argmin()
            location = self.paths[self.images[row]], self.line_numbers[row]
            raise make_field_count_error(*location, self.counts[row], expected)

    def find_first_copies(self) -> np.ndarray:
        """Find for each line the first line of its file with the same numbers, as `[N]`."""
        # Only the few lines whose checksum occurs twice are compared.
        checksums = np.add.reduceat(self.values, self.starts) + self.images * np.pi
        sorted_sums = np.sort(checksums)
        repeated_sums = sorted_sums[1:][sorted_sums[1:] == sorted_sums[:-1]]
        first_rows = np.arange(len(checksums))
        first_row_by_content: dict[tuple[int, bytes], int] = {}
        for row in np.flatnonzero(np.isin(checksums, repeated_sums)).tolist():
            content = self.values[self.starts[row] :][: self.counts[row]].tobytes()
            first_rows[row] = first_row_by_content.setdefault((self.images[row], content), row)
        return first_rows


def read_rows(
    files: Mapping[str, File], image_ids: list[str], stage: str, show_progress: ProgressCallback
) -> Rows:
    """Read the files of `image_ids`. An image without a file has no lines."""
    file_by_image = {index: files[key] for index, key in enumerate(image_ids) if key in files}
    batches = parse_file_batches(
        lambda batch: list(read_numbers(batch)),
        list(file_by_image.values()),
        _FILES_PER_BATCH,
        stage,
        show_progress,
    )
    no_rows = np.zeros(0, np.int64)
    chunks = [NumberLines(no_rows, no_rows, no_rows, np.zeros(0))]
    chunks += (
        chunk._replace(file_indices=batch_index * _FILES_PER_BATCH + chunk.file_indices)
        for batch_index, batch in enumerate(batches)
        for chunk in batch
    )
    file_indices, line_numbers, counts, values = map(np.concatenate, zip(*chunks, strict=True))
    paths = {index: file.path for index, file in file_by_image.items()}
    images = np.fromiter(file_by_image, np.int64)[file_indices]
    return Rows(paths, images, line_numbers, counts, np.cumsum(counts) - counts, values)
