"""Join the letters of wav2vec2's output into words with timestamps.

`tokens` is `tokenizer.convert_ids_to_tokens(range(32))`.
"""

import itertools

import arraymetrics as am


def find_words(logits, tokens, frame_seconds=0.02):
    """Yield the text, start, end and confidence of each word of `logits [1, frame, class]`."""
    spans = am.ctc_decode_spans(logits)
    letters = [tokens[index] for index in spans.classes[0, : spans.lengths[0]].tolist()]
    for is_space, run in itertools.groupby(range(len(letters)), lambda i: letters[i] == "|"):
        if not is_space:
            indices = list(run)
            first, last = indices[0], indices[-1]
            yield (
                "".join(letters[first : last + 1]),
                frame_seconds * int(spans.start_frames[0, first]),
                frame_seconds * int(spans.end_frames[0, last]),
                float(spans.confidences[0, first : last + 1].min()),
            )
