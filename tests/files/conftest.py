import json

import pytest

from arraymetrics.cli import main


@pytest.fixture
def write_directory(tmp_path):
    """A function that creates a new directory from a mapping of file names to text or bytes."""

    def write_files(files):
        directory = tmp_path / str(len(list(tmp_path.iterdir())))
        directory.mkdir()
        for name, content in files.items():
            content_bytes = content.encode() if isinstance(content, str) else content
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content_bytes)
        return directory

    return write_files


@pytest.fixture
def run_command(capsys):
    """A function that runs the command, asserts success, and returns its text or parsed JSON."""

    def run_main(*arguments):
        status = main(list(map(str, arguments)))
        stdout, stderr = capsys.readouterr()
        assert status == 0, stderr
        return json.loads(stdout) if "--json" in arguments else stdout

    return run_main
