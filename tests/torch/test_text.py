"""The torch classes of the text metrics."""

import io
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchmetrics
from rapidfuzz.distance import Levenshtein

from arraymetrics import character_codes
from arraymetrics._metrics.text.accumulators import EditDistanceAccumulator
from arraymetrics.torch import CharErrorRate, OCRAccuracy, WordErrorRate
from tests.backends import Backend
from tests.text import reference
from tests.text.reference import encode_one_hot, make_ctc_logits, make_sentence_pairs

LETTERS = "abc "
PRED_TEXTS, TARGET_TEXTS = make_sentence_pairs(0, 24, 8)
ORACLES = {
    OCRAccuracy: lambda *texts: reference.compute_ranks(*texts)[0],
    CharErrorRate: reference.compute_error_rate,
    WordErrorRate: reference.compute_word_error_rate,
}
for_each_metric = pytest.mark.parametrize("metric_class", ORACLES)


@pytest.fixture
def backend(request):
    return Backend("torch", request.config.getoption("--device"))


@pytest.fixture
def batch_factory(backend):
    def make_batch(start=0, stop=None):
        preds, targets = PRED_TEXTS[start:stop], TARGET_TEXTS[start:stop]
        return backend.convert((make_ctc_logits(preds, LETTERS, 16), character_codes(targets)))

    return make_batch


def get_main_value(result):
    return float(result[0] if isinstance(result, tuple) else result)


def compute_expected(metric_class, start=0, stop=None):
    return pytest.approx(
        ORACLES[metric_class](PRED_TEXTS[start:stop], TARGET_TEXTS[start:stop]), abs=1e-6
    )


def encode_known_characters(codes):
    """Mock luxonis-train's encoder, which drops unknown characters and returns a CPU tensor."""
    rows = [[" abc".index(chr(c)) + 1 for c in row if chr(c) in " abc"] for row in codes.tolist()]
    return torch.tensor(reference.pad_sequences(rows, codes.shape[1], fill=0))


def test_node_counters_and_return_value(backend):
    node = torch.nn.Linear(1, 1)
    node.encoder = encode_known_characters
    metric = OCRAccuracy(node=node)
    logits = backend.array(encode_one_hot([[2, 2, 3, 0], [2, 0, 2, 0]], 5))
    metric.update(logits, backend.array([[97, 98], [97, 98]]))
    metric.update(predictions=logits, target=["a?b", "ab"])
    accuracy, ranks = metric.compute()
    assert (accuracy.item(), accuracy.dtype, accuracy.shape) == (0.5, torch.float32, ())
    assert {key: v.item() for key, v in ranks.items()} == {
        "rank_0": 0.5,
        "rank_1": 0.5,
        "rank_2": 0,
    }
    assert (metric.rank_0, metric.rank_1, metric.rank_2, metric.total) == (2, 2, 0, 4)
    assert metric.node is node
    assert not list(metric.parameters())


def test_node_with_a_nonzero_blank_class(backend):
    metric = OCRAccuracy(-1, node=SimpleNamespace(encoder=lambda codes: (codes - 97).clamp(min=0)))
    assert (
        get_main_value(
            metric(backend.array(encode_one_hot([[1, 2, 0]], 3)), backend.array([[98, 97, 0]]))
        )
        == 1
    )


def test_node_needs_an_encoder():
    with pytest.raises(TypeError, match="needs an `encoder`"):
        OCRAccuracy(node=object())
    node = SimpleNamespace(encoder=encode_known_characters)
    with pytest.raises(ValueError, match="gives 'a' class 1, but the encoder of `node` gives it"):
        OCRAccuracy(node=node, alphabet="ab")
    with pytest.raises(ValueError, match='not target_format="classes"'):
        CharErrorRate(node=node, target_format="classes")


@for_each_metric
def test_forward_update_compute_and_reset(metric_class, batch_factory):
    metric = metric_class(alphabet=LETTERS)
    with pytest.warns(UserWarning, match="before the"):
        assert np.isnan(get_main_value(metric.compute()))
    assert get_main_value(metric(*batch_factory(0, 5))) == compute_expected(metric_class, 0, 5)
    metric.update(*batch_factory(5, 12))
    assert get_main_value(metric.compute()) == compute_expected(metric_class, 0, 12)
    metric.update(PRED_TEXTS[12:], TARGET_TEXTS[12:])
    metric.update([], [])
    assert get_main_value(metric.compute()) == compute_expected(metric_class)
    metric.reset()
    metric.update(*batch_factory(), valid=[True] * 3 + [False] * 21)
    assert get_main_value(metric.compute()) == compute_expected(metric_class, 0, 3)


@pytest.mark.parametrize("metric_class", [CharErrorRate, WordErrorRate])
def test_the_counters_are_current_after_an_update_with_tensors(metric_class, batch_factory):
    metric, reference_metric = (
        metric_class(alphabet=LETTERS),
        getattr(torchmetrics.text, metric_class.__name__)(),
    )
    for start in (0, 12):
        metric.update(*batch_factory(start, start + 12))
        reference_metric.update(PRED_TEXTS[start : start + 12], TARGET_TEXTS[start : start + 12])
        assert (metric.errors.item(), metric.total.item()) == (
            reference_metric.errors,
            reference_metric.total,
        )


@pytest.mark.parametrize("metric_class", [CharErrorRate, WordErrorRate])
def test_string_results_match_torchmetrics(metric_class, backend):
    metric, reference_metric = (
        cls().to(backend.device)
        for cls in (metric_class, getattr(torchmetrics.text, metric_class.__name__))
    )
    for preds, target in [(PRED_TEXTS, TARGET_TEXTS), (" a  b", "a c")]:
        torch.testing.assert_close(
            metric(preds=preds, target=target), reference_metric(preds, target)
        )
    torch.testing.assert_close(metric.compute(), reference_metric.compute())
    assert (metric.errors, metric.total) == (reference_metric.errors, reference_metric.total)
    assert metric.higher_is_better is False
    assert not metric.state_dict()


@for_each_metric
def test_update_reads_nothing_from_the_device(metric_class, backend):
    """A meta tensor raises if its values are read or decide a shape."""
    logits, rows = torch.empty(4, 70, 6, device="meta"), torch.empty(4, 9, dtype=torch.long)
    rows, lengths = rows.to("meta"), torch.empty(4, dtype=torch.long, device="meta")
    settings = {"alphabet": ["a", "B", "ab", " ", "c"], "blank_class": -1, "end_class": 4}
    settings |= {"strip": True, "ignore_case": True, "ignore_classes": [1]}
    for target_format in (None, "classes"):
        metric = metric_class(**settings, target_format=target_format)
        metric.update(logits, rows, lengths=lengths, target_lengths=[1, 2, 3, 4], valid=lengths)
        metric.update(logits, ["a", "b", "", "a b"], lengths=torch.tensor([1, 2, 3, 4]))
        assert metric.total.device.type == "meta"


@for_each_metric
def test_accelerator_code_path_gives_the_same_result(metric_class, batch_factory, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert get_main_value(metric_class(alphabet=LETTERS)(*batch_factory())) == compute_expected(
        metric_class
    )


@for_each_metric
def test_resumes_from_a_checkpoint_pickle_or_merge(metric_class, batch_factory):
    first = metric_class(alphabet=LETTERS)
    first.persistent(True)
    first.update(*batch_factory(0, 10))
    file = io.BytesIO()
    torch.save(first.state_dict(), file)
    loaded, merged = metric_class(alphabet=LETTERS), metric_class(alphabet=LETTERS)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    merged.merge_state(first)
    for metric in (loaded, merged, first.clone(), pickle.loads(pickle.dumps(first))):
        metric.update(*batch_factory(10))
        assert get_main_value(metric.compute()) == compute_expected(metric_class)
    assert get_main_value(first.compute()) == compute_expected(metric_class, 0, 10)


def test_format_1_state_loads():
    fingerprint = (
        '{"alphabet": "Alphabet(<2 entries, digest 3554d2b8a1e34099>)", "blank_class": 0, '
        '"ctc": null, "end_class": null, "format": 1, "ignore_case": false, "ignore_classes": [], '
        '"ignore_spaces": false, "metric": "CharErrorRate", "separator": null, "strip": false, '
        '"target_format": null, "time_major": false, "unicode_form": null}'
    )
    counts = {
        "errors": 1,
        "total": 4,
        "texts": 2,
        "bad_classes": 0,
        "bad_codes": 0,
        "bad_lengths": 0,
    }
    state = {name: torch.tensor(count) for name, count in counts.items()}
    metric = CharErrorRate(alphabet="ab")
    metric.load_state_dict(
        state | {"stamp": torch.tensor(list(fingerprint.encode()), dtype=torch.uint8)}
    )
    assert metric.compute() == 0.25


@pytest.mark.parametrize(
    "other",
    [
        WordErrorRate(alphabet="ab"),
        CharErrorRate(alphabet="ba"),
        CharErrorRate(alphabet="ab", strip=True),
    ],
)
def test_state_with_different_settings_is_rejected(other):
    other.persistent(True)
    with pytest.raises(ValueError, match="other settings"):
        CharErrorRate(alphabet="ab").merge_state(other)
    with pytest.raises(ValueError, match="other settings"):
        CharErrorRate(alphabet="ab").load_state_dict(other.state_dict())


def test_members_with_different_settings_share_no_compute_group():
    members = {"exact": CharErrorRate(), "duplicate": CharErrorRate(), "words": WordErrorRate()}
    metrics = torchmetrics.MetricCollection(members | {"lenient": CharErrorRate(ignore_case=True)})
    metrics.update("a", "a")  # all states are equal when the groups are formed
    metrics.update("Abc", "abc")
    results = {name: float(rate) for name, rate in metrics.compute().items()}
    assert results == {"exact": 0.25, "duplicate": 0.25, "lenient": 0, "words": 0.5}


@for_each_metric
def test_precision_modes_change_nothing(metric_class, batch_factory, backend):
    logits, target = batch_factory()
    metric = metric_class(alphabet=LETTERS).to(torch.half)
    with torch.autocast(backend.device, torch.bfloat16), torch.inference_mode():
        metric.update(logits.bfloat16(), target)
    metric.update(logits.requires_grad_(), target)
    assert get_main_value(metric.compute()) == compute_expected(metric_class)
    assert metric.total.dtype == torch.int64


def test_counters_are_exact_past_float32():
    metric = CharErrorRate()
    metric.update("a", "b")
    for _ in range(33):
        metric.merge_state(metric.clone())
    metric.update("ab", "ac")
    assert (metric.errors, metric.total) == (2**33 + 1, 2**33 + 2)


@for_each_metric
def test_invalid_shapes_raise_immediately_and_invalid_values_in_compute(
    metric_class, batch_factory
):
    metric, (logits, target) = metric_class(alphabet=LETTERS), batch_factory()
    metric.update(logits, target)
    with pytest.raises(ValueError, match="24 predictions but 3 targets"):
        metric(logits, target[:3])
    assert get_main_value(metric.compute()) == compute_expected(metric_class)
    metric.update(logits, target, lengths=[17] * 24)
    with pytest.raises(ValueError, match="24 lengths are negative or exceed"):
        metric.compute()


def test_keywords_are_passed_to_other_base_classes(batch_factory):
    class Attached(torchmetrics.Metric):
        def __init__(self, *, task, **kwargs):
            super().__init__(**kwargs)
            self.task = task

    class Reader(OCRAccuracy, Attached):
        def update(self, outputs):
            super().update(*outputs)

    metric = Reader(alphabet=LETTERS, task="ocr", sync_on_compute=False)
    assert get_main_value(metric(batch_factory())) == compute_expected(OCRAccuracy)
    assert metric.task == "ocr"
    with pytest.raises(ValueError, match="no setting or argument `crop_targets`"):
        CharErrorRate(crop_targets=True)


@pytest.mark.parametrize("alphabet", [None, "a b"])
def test_buffered_words_count_exactly_once(alphabet):
    rng, preds, targets = np.random.default_rng(0), [], []
    settings = {"alphabet": alphabet, "target_format": "classes"} if alphabet else {"separator": 2}
    metric = WordErrorRate(ctc=False, **settings)
    for _ in range(75):
        token_arrays = [rng.integers(1, 4, (3, rng.integers(1, 15))) for _ in range(2)]
        metric.update(*map(torch.from_numpy, token_arrays))
        for texts, tokens in zip((preds, targets), token_arrays, strict=True):
            texts += ["".join("_a b"[token] for token in row) for row in tokens]
    assert (
        metric.clone().compute()
        == metric.compute()
        == reference.compute_word_error_rate(preds, targets)
    )


def test_buffered_texts_of_any_width_count_exactly_once():
    rng = np.random.default_rng(0)
    metric, edits, length = CharErrorRate(ctc=False), 0, 0
    for _ in range(75):  # more batches than the buffer holds
        preds, targets = (rng.integers(1, 4, (3, rng.integers(1, 9))) for _ in range(2))
        metric.update(torch.from_numpy(preds), torch.from_numpy(targets))
        edits += sum(map(Levenshtein.distance, preds.tolist(), targets.tolist()))
        length += targets.size
    assert metric.clone().compute() == metric.compute() == torch.tensor(edits / length)


@pytest.mark.parametrize("metric_class", [CharErrorRate, WordErrorRate])
def test_one_long_text_does_not_pad_the_buffered_texts(metric_class, monkeypatch):
    measure, sizes = EditDistanceAccumulator.measure_deferred, []

    def record_and_measure(accumulator, tables):
        sizes.append(tables[0]["preds"].reshape(-1).shape[0])
        return measure(accumulator, tables)

    monkeypatch.setattr(EditDistanceAccumulator, "measure_deferred", record_and_measure)
    metric, shapes = metric_class(ctc=False, separator=1), [(256, 4)] * 5 + [(1, 2000), (256, 4)]
    for shape in shapes:
        metric.update(torch.full(shape, 2), torch.full(shape, 3))
    assert metric.compute() == 1
    assert max(sizes) == 5 * 256 * 4


def test_transcripts_persist_through_forward_checkpoints_and_sync(batch_factory):
    def gather_twice(data, group):  # simulates two ranks with the same texts
        return [data, data]

    def make_metric(**keywords):
        return CharErrorRate(alphabet=LETTERS, diagnostics=True, normalize=str.upper, **keywords)

    first = make_metric()
    first.persistent(True)
    assert get_main_value(first(*batch_factory(0, 10))) == compute_expected(CharErrorRate, 0, 10)
    second = make_metric()
    second.load_state_dict(pickle.loads(pickle.dumps(first)).state_dict())
    second.update(*batch_factory(10))
    assert second.report().summary["cer"] == compute_expected(CharErrorRate)
    synced = make_metric(dist_sync_fn=gather_twice, distributed_available_fn=lambda: True)
    synced.update(*batch_factory())
    assert len(synced.report()) == len(synced.report()) == 2 * len(TARGET_TEXTS)
    with pytest.raises(ValueError, match="diagnostics is True there"):
        CharErrorRate(alphabet=LETTERS, normalize=str.upper).load_state_dict(first.state_dict())


def test_normalizers_with_equal_fingerprints_share_no_compute_group():
    def make_normalizer(replacements):
        return lambda text: replacements.get(text, text)

    metrics = torchmetrics.MetricCollection(
        {word: WordErrorRate(normalize=make_normalizer({word: "x"})) for word in "ab"}
    )
    metrics.update(["x"], ["x"])
    metrics.update(["a"], ["x"])
    assert {name: float(rate) for name, rate in metrics.compute().items()} == {"a": 0, "b": 0.5}
