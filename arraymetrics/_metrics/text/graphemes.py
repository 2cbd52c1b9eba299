"""The characters of `character_unit="grapheme"`: extended grapheme clusters, as in UAX #29."""

import functools
from collections.abc import Callable, Sequence

from arraymetrics._core.lazy_imports import require_extra


@functools.cache
def load_grapheme_splitter() -> Callable[[str], Sequence[str]]:
    """Return a function that splits a string into its clusters. It needs the extra `graphemes`."""
    with require_extra("graphemes", 'character_unit="grapheme" needs {}'):
        import regex

    find_clusters = regex.compile(r"\X").findall

    def split_graphemes(text: str) -> Sequence[str]:
        # In ASCII, only a carriage return can start a cluster of several code points.
        return text if text.isascii() and "\r" not in text else find_clusters(text)

    return split_graphemes
