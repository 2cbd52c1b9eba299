"""`Alphabet`: encoding, decoding, equality and dictionary files."""

import pickle
import sys

import pytest

import arraymetrics as am
from arraymetrics._metrics.text.decoding import normalize
from tests.backends import to_numpy
from tests.text.interfaces import eager_only
from tests.text.reference import encode_one_hot

ENTRIES = ("a", " ", "🇩🇪", "\u3000", "\u2028", "\x85", "#", '"', "é")


@pytest.mark.parametrize(
    ("blank", "classes"), [(0, [2, 1, 3]), (1, [2, 0, 3]), (-1, [1, 0, 2]), (None, [1, 0, 2])]
)
def test_characters_are_assigned_to_non_blank_classes_in_order(backend, blank, classes):
    alphabet, expected = am.Alphabet("bac"), [classes, [classes[0], -1, -1]]
    assert alphabet.encode(["abc", "a"], blank).tolist() == expected
    encode = backend.jit(lambda codes: alphabet.encode(codes, blank))
    encoded = encode(backend.array(am.character_codes(["abc", "a"])))
    assert to_numpy(encoded).tolist() == expected
    assert alphabet.decode(encoded, blank_class=blank) == ["abc", "a"]


def test_encode_uses_longest_match_and_duplicates_keep_their_classes():
    alphabet = am.Alphabet(["a", "ab", " ", "."]).append(" ")
    assert alphabet.encode("aab .").tolist() == [[1, 2, 3, 4]]
    assert alphabet.decode([[3, 5, 0, 2], [1, 1]], [4, 1]) == ["  ab", "a"]


def test_unknown_characters_are_dropped_or_raise(backend):
    for texts in ("a?b", backend.array(am.character_codes("a?b"))):
        classes = to_numpy(am.Alphabet("ab", ignore_unknown=True).encode(texts))
        assert classes[0, :2].tolist() == [1, 2]
        with pytest.raises(ValueError, match=r"no class for '\?'"):
            am.Alphabet("ab").encode(texts)


def test_equality_hash_and_repr_depend_on_the_contents():
    alphabet = am.Alphabet("ab")
    assert {alphabet, am.Alphabet(["a", "b"]), pickle.loads(pickle.dumps(alphabet))} == {alphabet}
    others = [am.Alphabet("ba"), am.Alphabet(["ab"]), am.Alphabet("ab", ignore_unknown=True)]
    assert all(other != alphabet and repr(other) != repr(alphabet) for other in others)


def test_vocabulary_requires_the_same_blank_class():
    alphabet = am.Alphabet.from_vocabulary({"b": 2, "<pad>": 1, "a": 0, "|": 3}, 1)
    assert alphabet.decode([[0, 1, 3, 2]], blank_class=1) == ["a b"]
    with pytest.raises(ValueError, match="pass the same blank_class to both"):
        am.char_error_rate([[0]], ["a"], alphabet=alphabet, ctc=True)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("prefix", ["", "\ufeff"])
@pytest.mark.parametrize("final_newlines", [0, 1, 3])
def test_dictionary_accepts_any_line_ending_and_byte_order_mark(
    tmp_path, newline, prefix, final_newlines
):
    path = tmp_path / "dict.txt"
    path.write_bytes((prefix + newline.join(ENTRIES) + newline * final_newlines).encode())
    assert am.Alphabet.from_file(path).characters == ENTRIES
    assert am.Alphabet.from_file(str(path), append=" ").characters == (*ENTRIES, " ")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "gb18030"])
def test_byte_order_mark_is_dropped_in_every_encoding(tmp_path, encoding):
    path = tmp_path / "dict.txt"
    path.write_bytes(("\ufeff" + "\r\n".join(ENTRIES)).encode(encoding))
    assert am.Alphabet.from_file(path, encoding=encoding).characters == ENTRIES


def test_dictionary_that_starts_and_ends_with_a_space(tmp_path):
    (tmp_path / "dict.txt").write_text(" \na\n ", "utf-16")
    assert am.Alphabet.from_file(tmp_path / "dict.txt", encoding="utf-16") == am.Alphabet(" a ")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no entries"),
        (b"a 1\nb 2\n", "ends in a number, as in 'a 1'.*from_vocabulary"),
        ("é\n".encode("cp1252"), "is not utf-8 text; pass its `encoding`"),
        ("a\nb".encode("utf-16-le"), "if the file is UTF-16"),
    ],
)
def test_ambiguous_dictionary_raises(tmp_path, content, message):
    (tmp_path / "dict.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        am.Alphabet.from_file(tmp_path / "dict.txt")


@eager_only
def test_every_line_of_a_dictionary_is_a_class(tmp_path, backend):
    (tmp_path / "dict.txt").write_text("a\n\np\t\nы \nb\n\n", "utf-8")
    alphabet = am.Alphabet.from_file(tmp_path / "dict.txt", append=" ")
    assert alphabet.characters == ("a", "", "p\t", "ы ", "b", " ")
    logits = backend.array(encode_one_hot([[1, 2, 5, 6, 3]], 7))
    assert float(am.char_error_rate(logits, "ab p\t", alphabet=alphabet)) == 0
    message = r"implies 7.* line 2 \(''\), 3 \('p\\t'\), 4 \('ы '\)\. The empty lines at the end"
    with pytest.raises(ValueError, match=message):
        am.char_error_rate(logits[..., :6], "a", alphabet=alphabet)


@pytest.mark.parametrize(("name", "classes"), [("ppocr_keys_v1", 6_625), ("ppocrv5_dict", 18_385)])
def test_paddleocr_dictionaries(data, name, classes):
    alphabet = am.Alphabet.from_file(data / "ocr-dictionaries" / f"{name}.txt", append=" ")
    text = "".join(alphabet.characters)
    assert alphabet.encode(text).tolist() == [list(range(1, classes))]
    assert alphabet.decode(alphabet.encode(text)) == [text]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: am.Alphabet(""), "at least one character"),
        (lambda: am.Alphabet(["", "a"]), "entry 0 must be a non-empty string"),
        (lambda: am.Alphabet({"a", "b"}), "a set has no order"),
        (lambda: am.Alphabet({"a": 1}), "use Alphabet.from_vocabulary"),
        (lambda: am.Alphabet.from_vocabulary({0: "a"}, 0), "must map tokens to classes"),
        (lambda: am.Alphabet.from_vocabulary({"a": 0, "b": 1}, 3), "only 2 classes"),
        (lambda: am.Alphabet("a").encode(["a", "b"]), r"'b' in texts\[1\]"),
        (lambda: am.character_codes(["a", "a\0"]), r"texts\[1\] has a NUL"),
        (lambda: am.Alphabet("a").decode([[2]]), "got class 2; the alphabet implies 2"),
        (lambda: am.Alphabet("a").decode([[1]], [2]), "between 0 and the padded length, 1"),
        (lambda: am.Alphabet.from_vocabulary({"a": 0}, None, word_delimiter="_"), "no token"),
        (lambda: am.character_codes("abc", 2), "3 characters, more than width=2"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_tables_cover_all_of_unicode():
    above_white_space, above_cased = (
        "".join(map(chr, range(max_code + 1, sys.maxunicode + 1)))
        for max_code in (normalize._MAX_WHITE_SPACE_CODE, normalize._MAX_CASED_CODE)
    )
    assert above_white_space.split() == [above_white_space]
    assert above_cased.casefold() == above_cased


@eager_only
def test_encode_to_a_width(backend):
    alphabet = am.Alphabet(["a", "b", "ch"], ignore_unknown=True)
    assert alphabet.encode(["chab", "", "?a"], width=3).tolist() == [
        [3, 1, 2],
        [-1] * 3,
        [1, -1, -1],
    ]
    assert alphabet.encode([""], width=2).tolist() == [[-1, -1]]
    codes = backend.convert(am.character_codes(["a??b", "b"]))
    for width in (2, 4, 6):
        expected = [[1, 2] + [-1] * (width - 2), [2] + [-1] * (width - 1)]
        assert to_numpy(alphabet.encode(codes, width=width)).tolist() == expected
    for texts in (["a", "chab"], backend.convert(am.character_codes(["a", "aab"]))):
        with pytest.raises(ValueError, match=r"texts\[1\] has 3 classes, more than width=2"):
            alphabet.encode(texts, width=2)
    with pytest.raises(ValueError, match="`width` to be an integer from 1"):
        alphabet.encode(["a"], width=0)


@pytest.mark.backends("jax")
def test_a_text_beyond_the_width_is_invalid_inside_a_trace(backend):
    encode = backend.jit(lambda codes: am.Alphabet("ab").encode(codes, width=2))
    assert encode(am.character_codes(["ab", "aba"])).tolist() == [[1, 2], [3, 3]]
