"""Wrapper for the user's `normalize` function, with a fingerprint for saved states."""

import functools
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from arraymetrics._core.accumulator import Column
from arraymetrics._core.arguments import InputTypeError
from arraymetrics._metrics.text.captured_data import describe_captured_data, iter_string_constants

# Text with the features that normalizers commonly change. Saved states depend on every byte of it.
_SAMPLE_TEXT = (
    " Mr. O'Neil, um, WON'T pay $20.50 (twenty) for grey  colour\t[Maß] — Ça ﬁnit: № 字? "
)
# The number of batches, and the sum of the function's data checksum over them. As counters, they
# leave the fingerprint as it is, and a state that was saved without them fits any function.
_BATCH_COUNTER, _CHECKSUM_COUNTER = "normalized_batches", "normalize_checksums"
CHECKSUM_COUNTERS = dict.fromkeys((_BATCH_COUNTER, _CHECKSUM_COUNTER), Column(default=0))
_CHECKSUM_BYTES = 3  # so that a sum over 2**27 batches is exact in JAX


class UserFunction:
    """A `normalize` function that is hashable by identity and whose return type is checked."""

    def __init__(self, function: Callable[[str], str]) -> None:
        if not callable(function):
            raise TypeError(
                f"normalize takes a function from a string to a string, got {function!r}"
            )
        self.function = function

    def __call__(self, text: str) -> str:
        """Apply the function to `text`, and raise unless the result is a string."""
        result = self.function(text)
        if not isinstance(result, str):
            raise InputTypeError(
                f"normalize must return a string; for {text!r:.60} it returned {result!r:.60}"
            )
        return result

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserFunction) and self.function is other.function

    def __hash__(self) -> int:
        return id(self.function)

    def __repr__(self) -> str:
        return repr(self.function)

    @functools.cached_property
    def _fingerprint(self) -> str:
        """An identifier of the function that is equal in every process. Saved states store it.

        It is the function's name, and a digest of its string literals and of its output for
        `_SAMPLE_TEXT`.
        """
        import hashlib  # slow to import, and seldom needed

        name = getattr(self.function, "__name__", type(self.function).__name__)
        payload = json.dumps([self._try_call(_SAMPLE_TEXT), _list_string_literals(self.function)])
        return f"{name} (digest {hashlib.sha256(payload.encode()).hexdigest()[:16]})"

    def compute_data_checksum(self) -> int:
        """Compute a checksum of the tables that the function reads, equal in every process.

        Data that changes when the function gets a new text is a cache or a log, and is left out.
        """
        import hashlib  # slow to import, and seldom needed

        self._try_call(_SAMPLE_TEXT)  # which loads any lazy tables
        descriptions = describe_captured_data(self.function)
        random_bytes = os.urandom(8)
        new_word = "".join(chr(ord("a") + byte % 26) for byte in random_bytes)
        self._try_call(f"{_SAMPLE_TEXT}{new_word} {int.from_bytes(random_bytes[:3], 'big')}")
        descriptions &= describe_captured_data(self.function)
        digest = hashlib.sha256(json.dumps(sorted(descriptions)).encode()).digest()
        return int.from_bytes(digest[:_CHECKSUM_BYTES], "big")

    def _try_call(self, text: str) -> str:
        """Return the function's output for `text`, or the name of the exception that it raises."""
        try:
            return self(text)
        except Exception as error:  # the function only has to support the user's texts
            return type(error).__name__


def count_checksum(checksum: int) -> dict[str, int]:
    """Return the `CHECKSUM_COUNTERS` of one batch."""
    return {_BATCH_COUNTER: 1, _CHECKSUM_COUNTER: checksum}


def check_checksums(counters: Mapping[str, Any], checksum: int) -> None:
    """Raise `ValueError` unless each batch of `counters` was normalized with this `checksum`."""
    if int(counters[_CHECKSUM_COUNTER]) != int(counters[_BATCH_COUNTER]) * checksum:
        raise ValueError(
            "The state comes from a metric with other settings: normalize reads other tables, "
            "patterns or strings there than here. Pass a function with the same data, or reset the "
            "metric. If the difference cannot affect a text, delete the keys "
            f"{_BATCH_COUNTER!r} and {_CHECKSUM_COUNTER!r} from a state_dict to load it."
        )


def _list_string_literals(function: Callable[[str], str]) -> list[str]:
    """Return the sorted string literals of a function, or the string arguments of a `partial`.

    They distinguish lambdas that replace different words. Closure variables and globals are
    covered by `compute_data_checksum` instead.
    """
    if isinstance(function, functools.partial):
        strings = iter_string_constants((*function.args, *function.keywords.values()))
    else:
        strings = iter_string_constants(getattr(function, "__code__", None))
    # Whether "" and the names of inner functions are constants depends on the version of Python.
    return sorted({text for text in strings if "<locals>" not in text} - {"", function.__doc__})
