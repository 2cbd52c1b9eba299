"""The base class of the accumulators that take `TextSettings`: the text metrics and spotting."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from arraymetrics._core.accumulator import Accumulator, Column
from arraymetrics._metrics.text.settings import TextSettings
from arraymetrics._metrics.text.user_function import (
    CHECKSUM_COUNTERS,
    UserFunction,
    check_checksums,
    count_checksum,
)


@dataclass(frozen=True)
class TextSettingsAccumulator(Accumulator):
    """Holds the settings, and rejects a state whose `normalize` function read other data.

    Attributes:
        settings: How the inputs are decoded and normalized.
        is_streaming: Whether the state may be saved or merged, unlike that of a function call.
        normalize_checksum: If so, the checksum of the data that the user's `normalize` reads.
    """

    settings: TextSettings
    is_streaming: bool = field(default=True, kw_only=True, repr=False)
    normalize_checksum: int | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.is_streaming and isinstance(normalize := self.settings.normalize, UserFunction):
            object.__setattr__(self, "normalize_checksum", normalize.compute_data_checksum())

    def get_checksum_columns(self) -> Mapping[str, Column]:
        """Return the counters that the layout needs for the checksum, if there is one."""
        return {} if self.normalize_checksum is None else CHECKSUM_COUNTERS

    def get_checksum_counts(self) -> dict[str, int]:
        """Return what one batch adds to those counters."""
        return {} if self.normalize_checksum is None else count_checksum(self.normalize_checksum)

    def check_foreign_counters(self, read_counters: Callable[[], Mapping[str, Any]]) -> None:
        """Raise `ValueError` if the state's `normalize` function read other data."""
        if self.normalize_checksum is not None:
            check_checksums(read_counters(), self.normalize_checksum)
