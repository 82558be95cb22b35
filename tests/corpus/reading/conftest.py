import pytest


@pytest.fixture
def write(tmp_path):
    def write(content, name="corpus"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def small_buffers(monkeypatch):
    """A few hundred characters then cross every boundary that a few hundred megabytes would."""
    from tests.support.reading import shrink_buffers

    shrink_buffers(monkeypatch)
