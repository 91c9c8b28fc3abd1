import pytest

from stages.errors import InputError
from stages.utils.filesystem import atomic_write, is_empty_directory, require_empty_directory


@pytest.mark.parametrize("shared_directory", [False, True])
def test_failed_write_leaves_only_original_file(tmp_path, shared_directory):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with (
        pytest.raises(KeyboardInterrupt),
        atomic_write(path, shared_directory=shared_directory) as temporary_path,
    ):
        temporary_path.write_text("incomplete")
        raise KeyboardInterrupt
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [("a.txt", "old")]


@pytest.mark.parametrize("shared_directory", [False, True])
def test_file_appears_only_after_successful_write(tmp_path, shared_directory):
    path = tmp_path / "new" / "a.txt"
    with atomic_write(path, shared_directory=shared_directory) as temporary_path:
        temporary_path.write_text("new")
        assert temporary_path.suffix == ".txt"
        assert not path.exists()
    assert [(entry.name, entry.read_text()) for entry in path.parent.iterdir()] == [("a.txt", "new")]


def test_empty_directory_may_be_absent_or_contain_ignored_names(tmp_path):
    assert is_empty_directory(tmp_path / "absent")
    (tmp_path / ".hidden").touch()
    assert is_empty_directory(tmp_path)
    assert not is_empty_directory(tmp_path, ignore=())
    (tmp_path / "cache").mkdir()
    assert is_empty_directory(tmp_path, ignore=(".*", "cache"))
    with pytest.raises(InputError, match=r"contains other files\. Choose a new or empty directory for --out"):
        require_empty_directory(tmp_path, "--out")
    with pytest.raises(InputError, match="is a file"):
        require_empty_directory(tmp_path / ".hidden")
