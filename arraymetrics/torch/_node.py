"""Targets for the `node` argument of the text metrics: an object with a label `encoder`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arraymetrics._array.sequences import as_indices
from arraymetrics._array.typing import as_native
from arraymetrics._metrics.text.alphabet import Alphabet
from arraymetrics._metrics.text.decoding.tables import build_membership_table, lookup_tokens
from arraymetrics._metrics.text.inputs.tokens import Texts, as_strings, character_codes

_UNKNOWN_CHARACTER = "\ufffd"  # the entry of the class that an encoder gives unknown characters
_NONCHARACTER_CODE = 0xFFFF  # in no alphabet


@dataclass(frozen=True, eq=False)
class NodeTargets:
    """Converts character codes to the targets that a node's encoder defines.

    Attributes:
        encoder: Maps codes `[text, width]` to classes. None if an alphabet replaces it.
        is_known: If the encoder has a class for unknown characters, a table of the other codes.
    """

    encoder: Callable[[Tensor], Any] | None
    is_known: np.ndarray | None = None

    def convert_target(self, target: Texts, predictions: Texts) -> Texts:
        """Convert strings or 0-padded codes `[text, width]`, on the device of `predictions`.

        Returns:
            Codes if there is an alphabet. Otherwise classes, with -1 for padding unless the encoder
            changes the width.
        """
        if self.encoder is None and self.is_known is None:
            return target
        strings = as_strings(target, "target")
        codes = torch.as_tensor(target if strings is None else character_codes(strings))
        if codes.ndim != 2:
            raise ValueError(f"target must have shape [text, width], got {tuple(codes.shape)}")
        like = predictions if isinstance(predictions, Tensor) else codes
        indices: Tensor = as_native(as_indices(codes, like))
        if self.encoder is None:
            assert self.is_known is not None
            is_known = as_native(lookup_tokens(self.is_known, indices.clamp(min=0)))
            return torch.where(is_known, indices, ord(_UNKNOWN_CHARACTER))
        classes: Tensor = as_native(as_indices(self.encoder(codes), like))
        return classes if classes.shape != codes.shape else torch.where(indices == 0, -1, classes)


def parse_node(
    node: Any, alphabet: Alphabet | str | Iterable[str] | None, blank_class: int | None
) -> tuple[NodeTargets, Alphabet | None]:
    """Validate `node`, and return its conversion of targets and the alphabet to use with it.

    With an `alphabet`, the encoder is called only here: to check that both assign the same classes,
    and to find out how it treats unknown characters.
    """
    if not callable(encoder := getattr(node, "encoder", None)):
        raise TypeError(
            "`node` needs an `encoder` that maps character codes to classes; "
            f"{type(node).__name__} has none."
        )
    if alphabet is None:
        return NodeTargets(encoder), None
    alphabet = alphabet if isinstance(alphabet, Alphabet) else Alphabet(alphabet)
    entries = alphabet.spellings(blank_class)
    class_by_code = {ord(entry): index for index, entry in enumerate(entries) if len(entry) == 1}
    codes = [*class_by_code, _NONCHARACTER_CODE]
    classes = torch.as_tensor(encoder(torch.tensor([codes])))[0].tolist()
    classes += [0] * (len(codes) - len(classes))
    for (code, expected), actual in zip(class_by_code.items(), classes, strict=False):
        if actual != expected:
            raise ValueError(
                f"`alphabet` gives {chr(code)!r} class {expected}, but the encoder of `node` gives "
                f"it class {actual}. Pass the encoder's own entries, without the blank."
            )
    unknown_class = classes[-1]
    if not 0 <= unknown_class < len(entries) or len(entries[unknown_class]) < 2:  # it is dropped
        return NodeTargets(None), Alphabet(alphabet.characters, ignore_unknown=True)
    if alphabet.ignore_unknown:
        raise ValueError(
            "`alphabet` has ignore_unknown=True, but the encoder of `node` gives unknown "
            f"characters the class of {entries[unknown_class]!r}."
        )
    characters = [
        _UNKNOWN_CHARACTER if entry == entries[unknown_class] else entry
        for entry in alphabet.characters
    ]
    return NodeTargets(None, build_membership_table({0, *class_by_code})), Alphabet(characters)
