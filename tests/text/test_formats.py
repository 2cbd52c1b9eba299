"""Every input format of the same texts gives the same result, under every setting."""

import importlib
import itertools
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

import arraymetrics as am
from tests.backends import without_x64
from tests.text import reference
from tests.text.interfaces import eager_only, run_epoch
from tests.text.reference import encode_one_hot, mutate_text, pad_sequences

pytestmark = [without_x64, pytest.mark.filterwarnings("ignore::UserWarning")]

ASCII_ENTRIES = ["a", "b", "A", " ", ",", "."]
ENTRIES = [*ASCII_ENTRIES, "a,", ",", "<s>", "</s>", "é", "\u0301", "\u0323", "\ufb01", "\t"]
REFERENCE_METRICS = {
    am.ocr_accuracy: reference.compute_ranks,
    am.char_error_rate: reference.compute_error_rate,
    am.word_error_rate: reference.compute_word_error_rate,
    am.normalized_edit_distance: lambda *inputs: np.mean(
        list(map(Levenshtein.normalized_distance, *inputs))
    ),
}


def normalize_text(text, entries, settings):
    """Apply `settings` to `text` in plain Python, given the entry of each class."""
    end = entries[settings["end_class"]] if "end_class" in settings else None
    ignored = {entries[class_index] for class_index in settings.get("ignore_classes", ())} - {end}

    def replace_special_tokens(text):
        for special_token in ignored:
            text = text.replace(special_token, "")
        return text.replace(end, "$") if end else text

    text = replace_special_tokens(text)
    if "start_class" in settings:
        text = text.removeprefix(replace_special_tokens(entries[settings["start_class"]]))
    text = text.partition("$")[0]
    if "unicode_form" in settings:
        text = unicodedata.normalize(settings["unicode_form"], text)
    text = settings.get("normalize", str)(text)
    text = text.lower() if settings.get("ignore_case") else text
    if settings.get("ignore_punctuation"):
        text = "".join(character for character in text if character not in ",./")
    if "keep_characters" in settings:
        allowed = settings["keep_characters"]
        allowed = allowed.lower() if settings.get("ignore_case") else allowed
        text = "".join(character for character in text if character in allowed)
    text = text.strip() if settings.get("strip") else text
    return "".join(text.split()) if settings.get("ignore_spaces") else text


class FormattedInput(NamedTuple):
    """Predictions or targets in one format, with the arguments that the format requires."""

    value: Any
    keywords: dict  # for `update`
    settings: dict


class RandomCase:
    """Random predictions and targets as classes, with a random metric and random settings."""

    def __init__(self, seed, traced):
        rng = np.random.default_rng(seed)
        self.function = list(REFERENCE_METRICS)[seed % 4]
        characters = ASCII_ENTRIES if rng.random() < 0.3 else ENTRIES
        self.blank = int(rng.choice([0, 2, len(characters)]))
        self.entries = am.Alphabet(characters).spellings(self.blank)
        special_classes = [
            index for index, entry in enumerate(self.entries) if entry in (",", ".", "<s>", "</s>")
        ]
        start, end = map(int, rng.choice(special_classes, 2))
        options = {
            "ignore_classes": rng.choice(special_classes, 2).tolist(),
            "start_class": start,
            "end_class": end,
            "unicode_form": str(rng.choice(["NFC", "NFD", "NFKC", "NFKD"])),
            "ignore_case": True,
            "strip": True,
            "ignore_spaces": self.function is not am.word_error_rate,
            "ignore_punctuation": True,
            "keep_characters": "Ab, sf\u0323",
            "normalize": lambda text: text.replace(",", " B").replace("aa", "a"),
        }
        if traced:
            del options["normalize"]
        self.settings = {name: value for name, value in options.items() if rng.random() < 0.4}
        self.settings |= {"alphabet": characters, "blank_class": self.blank}
        classes = [index for index, entry in enumerate(self.entries) if entry]
        self.targets = [
            [start] * int(rng.random() < 0.5) + rng.choice(classes, length).tolist()
            for length in rng.integers(9, size=12)
        ]
        self.preds = [mutate_text(rng, text, classes) for text in self.targets]
        self.valid = rng.random(12) < 0.8

    def decode_classes(self, texts):
        return ["".join(self.entries[class_index] for class_index in text) for text in texts]

    def compute_expected(self):
        preds, targets = (
            [
                normalize_text(text, self.entries, self.settings)
                for text in itertools.compress(self.decode_classes(texts), self.valid)
            ]
            for texts in (self.preds, self.targets)
        )
        return REFERENCE_METRICS[self.function](preds, targets)

    def format_preds(self, rows):
        """Return the predictions in the slice `rows` in every format, by name."""
        preds, class_count, blank = self.preds[rows], len(self.entries), self.blank
        paths = [[frame for token in text for frame in (token, token, blank)] for text in preds]
        frame_counts = np.array(list(map(len, paths)))
        filled_logits = encode_one_hot(pad_sequences(paths, 48, 0), class_count)
        filled_logits[np.arange(48) >= frame_counts[:, None]] = -100
        time_major_logits = encode_one_hot(pad_sequences(paths, 48, 1), class_count).swapaxes(0, 1)
        logit_list = [encode_one_hot(np.array(path, int), class_count) for path in paths]
        lengths, no_ctc = {"lengths": np.array(list(map(len, preds)))}, {"ctc": False}
        formats = {
            "logits": (encode_one_hot(pad_sequences(paths, 48, blank), class_count), {}, {}),
            "filled logits": (filled_logits, {}, {}),
            "time-major logits": (
                time_major_logits,
                {"lengths": frame_counts},
                {"time_major": True},
            ),
            "list of logits": (logit_list, {}, {}),
            "paths": (pad_sequences(paths, 48, -100), {}, {"ctc": True}),
            "lists of paths": (paths, {}, {"ctc": True}),
            "classes": (pad_sequences(preds, 16, blank), {}, no_ctc),
            "classes with lengths": (pad_sequences(preds, 16, 99), lengths, no_ctc),
            "list of classes": ([np.array(text, int) for text in preds], {}, no_ctc),
            "decoder's logits": (
                encode_one_hot(pad_sequences(preds, 16, 1), class_count),
                lengths,
                no_ctc,
            ),
            "strings": (self.decode_classes(preds), {}, {}),
        }
        return {name: FormattedInput(*fields) for name, fields in formats.items()}

    def format_targets(self, rows):
        """Return the targets in the slice `rows` in every format, by name."""
        targets, strings = self.targets[rows], self.decode_classes(self.targets[rows])
        class_lengths = {"target_lengths": np.array(list(map(len, targets)))}
        code_lengths = {"target_lengths": np.array(list(map(len, strings)))}
        as_classes, as_codes = {"target_format": "classes"}, {"target_format": "codes"}
        flat_classes = [class_index for text in targets for class_index in text]
        formats = {
            "classes": (pad_sequences(targets, 9, self.blank), {}, as_classes),
            "classes padded with -100": (pad_sequences(targets, 9, -100), {}, as_classes),
            "classes with lengths": (pad_sequences(targets, 9, 99), class_lengths, as_classes),
            "lists of classes": (targets, {}, as_classes),
            "list of arrays": ([np.array(text, int) for text in targets], {}, as_classes),
            "flat classes": (np.array(flat_classes, int), class_lengths, as_classes),
            "padded flat classes": (
                pad_sequences([flat_classes], 108)[0],
                class_lengths,
                as_classes,
            ),
            "codes": (am.character_codes(strings, 36), {}, {}),
            "codes with lengths": (am.character_codes(strings, 36), code_lengths, as_codes),
            "flat codes": (am.character_codes("".join(strings))[0], code_lengths, as_codes),
            "strings": (strings, {}, {}),
        }
        return {name: FormattedInput(*fields) for name, fields in formats.items()}

    def make_batch(self, pred_format, target_format, rows):
        """Return `(preds, target, keywords)` for the slice `rows`, and the metric's settings."""
        preds, target = (
            self.format_preds(rows)[pred_format],
            self.format_targets(rows)[target_format],
        )
        keywords = preds.keywords | target.keywords | {"valid": self.valid[rows]}
        return (
            preds.value,
            target.value,
            keywords,
        ), self.settings | preds.settings | target.settings


def to_floats(result):
    """Convert a rate to a float, and the result of `ocr_accuracy` to a float for each rank."""
    return list(map(float, result[1].values())) if isinstance(result, tuple) else float(result)


def assert_formats_match_reference(backend, seed, pair_count):
    """Check `pair_count` pairs of formats. Any 11 seeds from a multiple of 11 use every format."""
    case, all_rows = RandomCase(seed, backend.family == "jax"), slice(None)
    pred_formats, target_formats = (
        list(case.format_preds(all_rows)),
        list(case.format_targets(all_rows)),
    )
    expected = pytest.approx(case.compute_expected(), abs=1e-6)
    for index in range(seed, seed + pair_count):
        formats = pred_formats[index % 11], target_formats[(3 * index + seed // 11) % 11]
        if backend.family != "jax":  # JAX's class runs the same code, and compiling is slow
            batch, settings = case.make_batch(*formats, all_rows)
            preds, target, keywords = backend.convert(batch)
            assert to_floats(case.function(preds, target, **keywords, **settings)) == expected, (
                formats
            )
        slices = [all_rows] if backend.family == "jax" else [slice(5), slice(5, None)]
        batches, settings = zip(*(case.make_batch(*formats, rows) for rows in slices), strict=True)
        assert to_floats(run_epoch(backend, case.function, batches, **settings[0])) == expected, (
            formats
        )


@pytest.mark.backends("numpy", "torch")
@pytest.mark.parametrize("seed", range(44))
def test_every_format(backend, seed):
    assert_formats_match_reference(backend, seed, 11 if backend.name == "numpy" else 3)


@pytest.mark.backends("strict32", "jax")
@pytest.mark.parametrize("seed", range(11))
@pytest.mark.slow_on_jax
def test_each_format_once(backend, seed):
    assert_formats_match_reference(backend, seed, 1)


@pytest.mark.backends("torch")
@pytest.mark.parametrize("seed", range(11))
def test_each_format_without_reading_values_on_the_host(backend, seed, monkeypatch):
    monkeypatch.setattr("torch.Tensor.is_cpu", False)
    assert_formats_match_reference(backend, seed, 1)


@eager_only
def test_an_ignored_class_is_dropped_from_strings_and_codes(backend):
    for target in (["a,b"], backend.array(am.character_codes("a,b"))):
        settings = {"alphabet": "ab,", "ignore_classes": [3], "ctc": True}
        assert float(am.char_error_rate(backend.array([[1, 3, 2]]), target, **settings)) == 0


def test_duplicate_entries_of_which_one_ends_the_text_and_one_is_ignored():
    settings = {"alphabet": "a,,", "ignore_classes": [2, 3], "end_class": 2, "ctc": True}
    assert am.char_error_rate([[1, 3, 1], [1, 2, 1]], ["a,a", "a"], **settings) == 0


def test_ignored_separator_also_drops_the_spaces_that_it_represents():
    settings = {"alphabet": "ab|", "separator": 3, "ignore_classes": [3], "ctc": True}
    assert am.char_error_rate([[1, 3, 2]], "a b", **settings) == 0


@eager_only
def test_the_start_class_is_dropped_only_at_the_start(backend):
    preds, target = backend.array([[2, 5, 2, 6], [5, 6, 0, 0]]), backend.array([[2, 5, 6]] * 2)
    assert float(am.char_error_rate(preds, target, ctc=False, start_class=2)) == 0.25


@pytest.mark.parametrize("alphabet", [None, "abc"])
def test_one_class_as_blank_start_and_end(alphabet):
    settings = {"start_class": 0, "end_class": 0, "ctc": False, "target_format": "classes"}
    rate = am.char_error_rate([[0, 1, 2, 0, 3]], [[1, 3, 0, 0]], alphabet=alphabet, **settings)
    assert rate == 0.5


@eager_only
def test_a_blank_within_a_length_is_a_character_in_logits_too(backend):
    keywords = {"lengths": [2], "target_lengths": [2], "ctc": False}
    for preds in (np.array([[0, 1, 2]]), encode_one_hot([[0, 1, 2]], 3)):
        inputs = backend.convert((preds, np.array([[0, 1]])))
        assert float(am.char_error_rate(*inputs, **keywords)) == 0


def test_lists_of_words():
    preds, targets = [["the", "cat"], [], ("a",)], [["the", "hat", "sat"], ["no"], ["a"]]
    assert am.word_error_rate(preds, targets) == 3 / 5
    assert am.word_error_rate(iter(preds), targets) == 3 / 5
    assert am.word_error_rate(preds, np.array(targets, object)) == 3 / 5
    assert am.char_error_rate(preds, targets) == 7 / 14
    settings = {"alphabet": "ab| ", "separator": 3, "ctc": True}
    assert am.word_error_rate([[1, 4, 2, 3, 1]], [["a b", "a"]], **settings) == 0
    assert am.word_error_rate([["a", "b"]], [["a", "c"]]) == 0.5
    with pytest.raises(ValueError, match="lists of characters or of words"):
        am.char_error_rate([["a", "b"]], ["ab"])


@pytest.mark.parametrize("function", [am.ocr_accuracy, am.word_error_rate, am.text_report])
def test_lists_of_strings_in_one_input_could_be_alternatives(function):
    with pytest.raises(ValueError, match=r"only target has lists.*words or alternatives"):
        function(["colour"], [["color", "colour"]])
    with pytest.raises(ValueError, match="only preds has lists"):
        function([["color", "colour"]], "colour")


def test_lists_of_strings_with_logits_could_be_alternatives():
    with pytest.raises(ValueError, match="words or alternatives"):
        am.ocr_accuracy(encode_one_hot([[1, 2]], 4), [["ab", "ba"]], alphabet="ab ")
    assert am.ocr_accuracy(["ab"], [["ab"]])[0] == 1


def test_nested_lists_of_scores_and_flat_classes():
    logits = [encode_one_hot([1, 0, 2], 3).tolist(), encode_one_hot([2], 3).tolist()]
    assert am.char_error_rate(logits, [1, 2, 1], target_lengths=[2, 1]) == 1 / 3


def test_a_list_of_time_steps():
    frames = list(encode_one_hot([[1, 2], [2, 2], [0, 1]], 3))
    assert am.char_error_rate(frames, [[1, 2], [2, 1]], time_major=True) == 0
    with pytest.raises(ValueError, match="time_major must be False"):
        am.char_error_rate([frames[0], frames[1][:1]], [[1], [2]], time_major=True)
    with pytest.raises(ValueError, match=r"preds\[1\] has shape \(2, 2\)"):
        am.char_error_rate([frames[0], frames[1][:, :2]], [[1], [2]])


def test_list_of_2d_integer_arrays_is_rejected():
    with pytest.raises(TypeError, match=r"preds\[0\] must be integers \[width\] or floats"):
        am.char_error_rate([np.array([[1, 2]])], [[1, 2]], ctc=False)


@pytest.mark.backends("numpy", "torch")
def test_buffered_batch_does_not_alias_the_input(backend):
    module = importlib.import_module(f"arraymetrics.{backend.family}")
    metric, rows, lengths = module.CharErrorRate(ctc=False), np.array([[1, 2]]), np.array([2])
    inputs = [rows, rows.copy(), lengths]
    if backend.family == "torch":
        inputs = list(map(backend.array, inputs))
    metric.update(*inputs[:2], lengths=inputs[2])
    inputs[0][0, 0], inputs[1][0, 1], inputs[2][0] = 7, 8, 1
    assert float(metric.compute()) == 0
