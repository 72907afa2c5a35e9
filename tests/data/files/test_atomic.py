import pytest

from kcef_graph._data.files.atomic import atomic_path


def test_success_gives_an_ordinary_file(tmp_path):
    with atomic_path(tmp_path / "a.csv") as temporary:
        temporary.write_text("new")
        assert not (tmp_path / "a.csv").exists()
    (tmp_path / "b.csv").touch()
    assert (tmp_path / "a.csv").read_text() == "new"
    assert (tmp_path / "a.csv").stat().st_mode == (tmp_path / "b.csv").stat().st_mode
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_failure_keeps_the_old_file_and_leaves_nothing(tmp_path, failure):
    target = tmp_path / "a.csv"
    target.write_text("old")

    def write():
        with atomic_path(target) as temporary:
            temporary.write_text("half")
            raise failure

    with pytest.raises(failure):
        write()
    assert list(tmp_path.iterdir()) == [target]
    assert target.read_text() == "old"


def test_an_absent_folder_is_reported_under_the_target_name(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"a\.csv"), atomic_path(tmp_path / "no" / "a.csv"):
        pytest.fail("the block must not run")
