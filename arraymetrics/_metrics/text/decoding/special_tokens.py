"""Removal of the special tokens: `ignore_classes`, `start_class` and `end_class`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import arange, full, get_namespace
from arraymetrics._array.scans import cumsum
from arraymetrics._array.sequences import shift_columns
from arraymetrics._array.typing import Array
from arraymetrics._metrics.text.decoding.tables import build_value_table, lookup_tokens
from arraymetrics._metrics.text.inputs.tokens import TokenBatch


class SpecialTokenTrie(NamedTuple):
    """A trie of the special tokens' strings, as tables for `lookup_tokens`.

    It finds the strings in arrays of code points by walking from every position in parallel. Nodes
    are multiples of `stride`, so `node + symbol` identifies an edge. The root is node `stride`, and
    node 0 means that no string matches.
    """

    symbols: np.ndarray  # code point -> a number from 1, or 0 if it is in none of the strings
    transitions: np.ndarray  # node + symbol -> node
    match_lengths: np.ndarray  # node -> the length of the string that ends there, or 0
    replacements: np.ndarray  # node -> the token that replaces that string
    stride: int
    max_length: int

    @classmethod
    def from_replacements(cls, replacements: Mapping[str, int]) -> "SpecialTokenTrie":
        """Build the trie from each string's replacement token, which is -1 to drop the string."""
        characters = sorted({*"".join(replacements)})
        symbols = {character: symbol for symbol, character in enumerate(characters, 1)}
        stride = len(symbols) + 1
        nodes = {"": stride}  # by prefix
        for text in replacements:
            for length in range(1, len(text) + 1):
                nodes.setdefault(text[:length], (len(nodes) + 1) * stride)
        transitions = {
            nodes[prefix[:-1]] + symbols[prefix[-1]]: node
            for prefix, node in nodes.items()
            if prefix
        }
        return cls(
            build_value_table({ord(character): symbol for character, symbol in symbols.items()}),
            build_value_table(transitions),
            build_value_table({nodes[text]: len(text) for text in replacements}),
            build_value_table({nodes[text]: token for text, token in replacements.items()}),
            stride,
            max(map(len, replacements)),
        )

    def replace_matches(self, texts: TokenBatch) -> TokenBatch:
        """Replace the longest match at each position of `texts` by its token."""
        xp, symbols = get_namespace(texts.tokens), lookup_tokens(self.symbols, texts.tokens)
        nodes, matched_nodes = xp.full_like(symbols, self.stride), xp.zeros_like(symbols)
        for offset in range(self.max_length):
            nodes = lookup_tokens(self.transitions, nodes + shift_columns(symbols, offset, 0))
            is_match = lookup_tokens(self.match_lengths, nodes) > 0
            matched_nodes = xp.where(is_match, nodes, matched_nodes)
        match_lengths = lookup_tokens(self.match_lengths, matched_nodes)
        replacements = lookup_tokens(self.replacements, matched_nodes)
        tokens = xp.where(match_lengths > 0, replacements, texts.tokens)
        for offset in range(1, self.max_length):
            is_inside_match = shift_columns(match_lengths, -offset, 0) > offset
            tokens = xp.where(is_inside_match, -1, tokens)
        return TokenBatch(tokens, texts.lengths).filter_tokens(tokens >= 0)


def mask_prompts(classes: Array, keep: Array, prompt_class: int, transcript_class: int) -> Array:
    """Clear `keep [text, width]` before `transcript_class` in texts that start with a prompt."""
    is_first = keep & (cumsum(keep, 1) == 1)
    has_prompt = get_namespace(classes).any(is_first & (classes == prompt_class), axis=1)
    has_started = cumsum(keep & (classes == transcript_class), 1) > 0
    return keep & (has_started | ~has_prompt[:, None])


def trim_start_and_end(
    texts: TokenBatch, start_tokens: tuple[int, ...], end_token: int | None
) -> tuple[TokenBatch, Array]:
    """Remove the prefix `start_tokens`, if present, and everything from the first `end_token` on.

    Returns:
        The trimmed texts, and a mask `[text]` of those that had other tokens after `end_token`.
    """
    tokens, xp = texts.tokens, get_namespace(texts.tokens)
    text_count, width = tokens.shape
    keep, is_truncated = tokens >= 0, full(text_count, False, tokens, xp.bool)
    if 0 < len(start_tokens) <= width:
        has_prefix = tokens[:, 0] == start_tokens[0]
        for column in range(1, len(start_tokens)):
            has_prefix = has_prefix & (tokens[:, column] == start_tokens[column])
        is_prefix_column = arange(width, tokens)[None, :] < len(start_tokens)
        keep = keep & ~(has_prefix[:, None] & is_prefix_column)
    if end_token is not None:
        is_end = tokens == end_token
        has_ended = cumsum(keep & is_end, 1) > 0
        is_truncated = xp.any(keep & has_ended & ~is_end, axis=1)
        keep = keep & ~has_ended
    return texts.filter_tokens(keep), is_truncated
