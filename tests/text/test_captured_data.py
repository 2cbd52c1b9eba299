"""States are combined only if their `normalize` functions read the same data."""

import functools
import importlib
import logging
import re
from types import SimpleNamespace

import pytest

import arraymetrics as am
from arraymetrics._metrics.text.user_function import UserFunction
from arraymetrics.numpy import WordErrorRate

MESSAGE = "normalize reads other tables"


def replace_words(table, text):
    return " ".join(table.get(word, word) for word in text.split())


class WordReplacer:
    def __init__(self, table):
        self.options = SimpleNamespace(table=table)

    def replace(self, text):
        return replace_words(self.options.table, text)

    def __call__(self, text):
        return self.replace(text)


def make_closure(table):
    return lambda text: replace_words(table, text)


def make_global_reader(table):
    return eval("lambda text: replace(TABLE, text)", {"replace": replace_words, "TABLE": table})


def make_pattern_remover(table):
    pattern = re.compile("|".join(table))
    return lambda text: pattern.sub("", text)


def make_string_replacer(table):
    old, new = max(table.items())
    return lambda text: text.replace(old, new)


@pytest.mark.parametrize(
    "make_function",
    [
        make_closure,
        make_global_reader,
        make_pattern_remover,
        make_string_replacer,
        WordReplacer,
        lambda table: WordReplacer(table).replace,
        lambda table: functools.partial(replace_words, table),
        lambda table: functools.cache(make_closure(table)),
        lambda table: lambda text, words=frozenset(table): "" if text in words else text,
        lambda table: make_closure(table | {"get": "got", "split": "cut"}),
    ],
)
def test_functions_over_different_tables_are_not_merged(make_function):
    tables = {"yeah": "yes", "ok": "okay"}, {"ok": "okay", "yeah": "yes"}, {"yep": "yes"}
    metric, equal, other = (WordErrorRate(normalize=make_function(table)) for table in tables)
    for source in (equal, other):
        source.update("a b", "a c")
    metric.merge(equal)
    with pytest.raises(ValueError, match=MESSAGE):
        metric.merge(other)
    assert metric.total == 2


def test_data_of_one_process_is_left_out():
    def make_function(rank):
        cache, texts, logger = {}, [], logging.getLogger(f"rank{rank}")
        config = {"suffix": "", "run": f"run{rank}", "rank": rank}
        path, owner = f"runs/{rank}/words.txt", SimpleNamespace(last_text="", name=f"rank{rank}")

        def lower_words(text):
            logger.debug("%s %s %s", path, rank, owner.last_text)
            texts.append(text)
            owner.last_text = text
            words = [cache.setdefault(word, word.lower()) for word in text.split()]
            return " ".join(words) + config["suffix"]

        lower_words(f"Text {rank}")
        return lower_words

    assert len({UserFunction(make_function(rank)).compute_data_checksum() for rank in (0, 1)}) == 1


def test_the_checksum_is_equal_in_every_process():
    # Saved states store it, so it must be the same in every release and version of Python.
    function = WordReplacer({"yeah": "yes", "ok": "okay"})
    assert UserFunction(function).compute_data_checksum() == 2218746


def test_a_function_call_normalizes_only_its_texts():
    texts = []
    am.word_error_rate("a", "b", normalize=lambda text: texts.append(text) or text)
    assert texts == ["a", "b"]


@pytest.mark.backends("torch", "jax")
def test_saved_state_needs_the_same_table(backend):
    metric_class = importlib.import_module(f"arraymetrics.{backend.family}").WordErrorRate
    source, equal, other = (
        metric_class(normalize=make_closure({word: "yes"})) for word in ("yeah", "yeah", "yep")
    )
    if backend.family == "jax":
        state = source.update(source.init(), ["yeah no"], ["yes yes"])
        assert equal.compute(equal.merge(equal.init(), state)) == 0.5
        for call in (other.compute, functools.partial(other.merge, other.init())):
            with pytest.raises(ValueError, match=MESSAGE):
                call(state)
        return
    source.persistent(True)
    source.update(["yeah no"], ["yes yes"])
    equal.load_state_dict(source.state_dict())
    assert equal.compute() == 0.5
    for call in (other.load_state_dict, other.merge_state):
        with pytest.raises(ValueError, match=MESSAGE):
            call(source.state_dict())
    # A state that was saved without the checksum fits any function with its fingerprint.
    older = {key: value for key, value in source.state_dict().items() if "normalize" not in key}
    other.load_state_dict(older)
    assert other.compute() == 0.5
