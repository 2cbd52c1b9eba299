"""Reading of lines, directories and zip files."""

import tracemalloc
import zipfile

import pytest

from arraymetrics.io import _directories, _lines
from arraymetrics.io._directories import open_directory
from arraymetrics.io._lines import read_lines
from tests.files.samples import write_zip


def read_text_files(path):
    with open_directory(path, ".txt") as files:
        return {stem: list(file.read_nonblank_lines()) for stem, file in files.items()}


@pytest.mark.parametrize("chunk_length", [1, 2, 3, 100])
def test_only_lf_crlf_and_cr_end_a_line(write_directory, monkeypatch, chunk_length):
    monkeypatch.setattr(_lines, "_CHUNK_LENGTH", chunk_length)
    directory = write_directory({"a.txt": "\ufeffa\r\n\rb\u2028c\x0cd\n\n"})
    assert read_lines(directory / "a.txt") == ["a", "", "b\u2028c\x0cd", ""]
    assert read_text_files(directory) == {"a": [(1, "a"), (3, "b\u2028c\x0cd")]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("a\r\né".encode("cp1252"), "a.txt, line 2 is not UTF-8", id="cp1252"),
        pytest.param("a\r\nb".encode("utf-16"), "UTF-16", id="utf-16"),
        pytest.param("a\r\nb".encode("utf-16-le"), "UTF-16", id="utf-16-le"),
        pytest.param(
            b"\xef\xbb\xbf" + b"abc\n" * 99999 + b"\xe9\n", "line 100000 ", id="long file"
        ),
    ],
)
def test_invalid_utf8_is_rejected(write_directory, content, message):
    with pytest.raises(ValueError, match=message):
        read_lines(write_directory({"a.txt": content}) / "a.txt")


def test_zip_file_is_read_like_a_directory(write_directory, tmp_path):
    files = {"b.1.txt": "\nx", "a.TXT": "", "a.jpg": b"\xff", "._a.txt": b"\0"}
    files |= {"night/cafe\u0301.txt": "y", ".ipynb_checkpoints/a-checkpoint.txt": "z"}
    members = {f"gt/{name}": content for name, content in files.items()} | {"gt/": ""}
    expected = {"a": [], "b.1": [(2, "x")], "caf\u00e9": [(1, "y")]}
    assert read_text_files(write_directory(files)) == expected
    assert read_text_files(write_zip(tmp_path / "a.zip", members)) == expected


def test_zip_names_without_a_declared_encoding_are_utf8(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"gt\\cafXX.txt": ""})
    content = path.read_bytes()
    path.write_bytes(content.replace(b"XX", "é".encode()))
    assert read_text_files(path) == {"café": []}
    path.write_bytes(content.replace(b"XX", "és".encode("cp437")))
    with pytest.raises(ValueError, match="name that is not UTF-8"):
        read_text_files(path)


def test_blank_lines_take_bounded_memory(tmp_path):
    line_count = 20_000_000
    path = write_zip(tmp_path / "a.zip", {"a.txt": "\n" * line_count + "x"})
    tracemalloc.start()
    try:
        assert read_text_files(path) == {"a": [(line_count + 1, "x")]}
        assert tracemalloc.get_traced_memory()[1] < line_count / 2
    finally:
        tracemalloc.stop()


def test_invalid_zip_files_are_rejected(tmp_path):
    path = tmp_path / "a.zip"
    valid_content = write_zip(path, {"a.txt": "12345"}, zipfile.ZIP_STORED).read_bytes()
    for content, message in [
        (valid_content[:-30], "complete zip"),
        (valid_content.replace(b"234", b"..."), "corrupt"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            read_text_files(path)
    with pytest.raises(ValueError, match="same name"):
        read_text_files(write_zip(path, {"train/a.txt": "", "val/a.txt": ""}))
    with pytest.raises(ValueError, match="Deflate"):
        read_text_files(write_zip(path, {"a.txt": ""}, zipfile.ZIP_BZIP2))


def test_size_limits_are_enforced(write_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(_lines, "MAX_FILE_BYTES", 10)
    monkeypatch.setattr(_directories, "MAX_ZIP_BYTES", 10)
    files = {"a.txt": "x" * 11}
    for path in write_directory(files), write_zip(tmp_path / "z", files):
        with pytest.raises(ValueError, match="the limit"):
            read_text_files(path)


def test_error_for_a_directory_of_other_files_names_one(write_directory):
    with pytest.raises(ValueError, match=r"no \.txt files, but has 'a\.xml'"):
        read_text_files(write_directory({"labels/a.xml": ""}))
