"""The normalizers that the setting `normalize` takes by name."""

import functools
import sys
from typing import Literal, get_args

from arraymetrics._core.lazy_imports import require_extra

NormalizerName = Literal["whisper-basic", "whisper-english", "whisper-english-revised"]
NORMALIZER_NAMES = get_args(NormalizerName)


class NamedNormalizer:
    """A normalizer of the package whisper-normalizer, which the extra `normalizers` installs."""

    def __init__(self, name: str) -> None:
        if name not in NORMALIZER_NAMES:
            raise ValueError(
                "normalize takes a function from a string to a string, or one of "
                f"{', '.join(map(repr, NORMALIZER_NAMES))}; got {name!r}"
            )
        version = " and Python 3.11 or later" if sys.version_info < (3, 11) else ""
        with require_extra("normalizers", f"The normalizer {name} needs {{}}{version}"):
            from whisper_normalizer.basic import BasicTextNormalizer
            from whisper_normalizer.english import EnglishTextNormalizer

        self.__name__ = name  # saved states contain it
        if name == "whisper-basic":
            self._normalize = BasicTextNormalizer()
        else:
            compat = "whisper" if name == "whisper-english" else None
            self._normalize = EnglishTextNormalizer(compat=compat)

    def __call__(self, text: str) -> str:
        """Normalize `text`, and drop the space that replaces punctuation at its start or end."""
        try:
            return str(self._normalize(text)).strip()
        except AssertionError as error:  # for a number beyond Python's limit on integer digits
            raise ValueError(
                f"The normalizer {self.__name__} fails on the text {text!r:.60}, which may have a "
                "number of thousands of digits. Shorten it, or use another normalizer."
            ) from error

    def __repr__(self) -> str:
        return repr(self.__name__)


@functools.cache
def load_normalizer(name: str) -> NamedNormalizer:
    """Return the normalizer `name`. There is one instance of each, so that settings are equal."""
    return NamedNormalizer(name)
