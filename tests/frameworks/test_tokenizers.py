"""Vocabularies decode as the installed `transformers` decodes them."""

import runpy

import numpy as np
import pytest
import transformers

import arraymetrics as am
from tests.processes import ROOT

pytestmark = pytest.mark.filterwarnings("error::UserWarning:arraymetrics")

SENTENCES = [
    "Good morning, everyone.",
    "I don't know; it's (really) 3.5% or $20... Isn't it? We've won!",
    "Ça coûte très cher, naïve Zoë",
    "你好, мир 😀 a_b | c",
]


def load_tokenizer(name):
    """Download a tokenizer's files, which are 4 MB at most."""
    try:
        return transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        if "couldn't connect" not in str(error):
            raise
        pytest.skip(f"the Hugging Face Hub cannot be reached: {error}")


@pytest.mark.parametrize(
    "name",
    [
        "openai/whisper-tiny",
        "google-bert/bert-base-uncased",
        "google-t5/t5-small",
        "facebook/wav2vec2-base-960h",
    ],
)
def test_classes_decode_as_in_the_tokenizer(name):
    tokenizer = load_tokenizer(name)
    is_ctc = "wav2vec2" in name
    rows = tokenizer([text.upper() if is_ctc else text for text in SENTENCES]).input_ids
    if "whisper" in name:
        rows.append([50364, 2205, 2446, 50464])  # "Good morning" between timestamps
    options = {"group_tokens": False} if is_ctc else {}
    expected = [tokenizer.decode(row, skip_special_tokens=True, **options) for row in rows]
    blank_class = tokenizer.pad_token_id if is_ctc else None
    rate = am.char_error_rate(
        rows,
        expected,
        alphabet=am.Alphabet.from_vocabulary(tokenizer.get_vocab(), blank_class),
        blank_class=blank_class,
        ignore_classes=tokenizer.all_special_ids,
        ctc=False,
    )
    assert rate == 0
    assert all(len(text.split()) > 1 for text in expected)


def test_word_timestamps_equal_the_offsets_of_wav2vec2():
    # The model's logits, in float16, for `espeak-ng -v en-us -s 140 "Hello, good morning."`.
    logits = np.load(ROOT / "tests/frameworks/wav2vec2_logits.npy")
    tokenizer = load_tokenizer("facebook/wav2vec2-base-960h")
    tokens = tokenizer.convert_ids_to_tokens(range(logits.shape[2]))
    find_words = runpy.run_path(str(ROOT / "docs/examples/word_timestamps.py"))["find_words"]
    expected = tokenizer.decode(
        logits[0].argmax(-1), output_char_offsets=True, output_word_offsets=True
    )

    words = [word[:3] for word in find_words(logits, tokens, frame_seconds=1)]
    assert len(words) == 3
    assert words == [(x["word"], x["start_offset"], x["end_offset"]) for x in expected.word_offsets]
    spans = am.ctc_decode_spans(logits)
    frames = list(zip(spans.start_frames[0], spans.end_frames[0], strict=True))[: spans.lengths[0]]
    assert frames == [(x["start_offset"], x["end_offset"]) for x in expected.char_offsets]
