import pytest

from oomdoctor.readers import read_file


@pytest.fixture
def read(tmp_path):
    """Reads bytes as a file whose name says nothing."""

    def read(data, name="evidence"):
        path = tmp_path / name
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return read_file(path)

    return read
