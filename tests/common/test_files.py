import os

import pytest

from sb3_ilcr.common.files import atomic_write, check_writable


@pytest.mark.skipif(os.name != "posix", reason="Windows has no modes")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_throughout(tmp_path, mode):
    (path := tmp_path / "model.zip").write_bytes(b"old")
    path.chmod(mode)
    with atomic_write(path) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == mode
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", mode)


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    (path := tmp_path / "model.zip").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_checking_a_destination_leaves_nothing(tmp_path):
    check_writable(tmp_path / "new" / "folders" / "model.zip")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "cause"), [(".", "it is a folder"), ("file/model.zip", "Not a directory")])
def test_a_bad_destination_is_named(tmp_path, name, cause):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=f"Cannot write .*{cause}"):
        check_writable(tmp_path / name)


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    (path := tmp_path / "model.zip").write_bytes(b"old")
    monkeypatch.setattr(os, "access", lambda *args: False)  # Modes do not bind root, who may run the tests
    with pytest.raises(PermissionError, match="read-only"), atomic_write(path):
        pass
    assert path.read_bytes() == b"old"
