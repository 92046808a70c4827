import io
import os
import signal
import subprocess
import sys

import pytest

import rlinfer as rl
from rlinfer.files.atomic import write_atomically


@pytest.fixture
def old(tmp_path):
    (tmp_path / "fit").write_text("old")
    return tmp_path / "fit"


def assert_untouched(path):
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


def test_results_are_saved_to_an_open_file_and_loaded_from_one(tmp_path):
    env = rl.environments.scenario("A")
    results = rl.fit(env.simulate(25, 30), env.formula, policy="behavior")
    results.save(tmp_path / "fit")
    results.save(file := io.BytesIO())
    assert file.getvalue() == (tmp_path / "fit").read_bytes()
    assert rl.load(file).params.equals(results.params)
    with pytest.raises(rl.RLInferError, match='"wb"'):
        results.save(io.StringIO())


@pytest.mark.parametrize("kind", [io.StringIO, io.BytesIO])
def test_a_calibrator_is_saved_to_an_open_file(kind):
    rl.ThresholdCalibrator(alpha=0.2).save(file := kind())
    file.seek(0)
    assert rl.ThresholdCalibrator.load(file).alpha == 0.2


def test_a_read_only_file_is_left_alone(old):
    old.chmod(0o444)
    with pytest.raises(rl.RLInferError, match="read-only"):
        write_atomically(old, "new")
    assert_untouched(old)


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_the_draft_and_the_new_file_have_the_mode_of_the_old(old, monkeypatch, mode):
    while_written = []
    monkeypatch.setattr(os, "fsync", lambda file: while_written.append(os.fstat(file).st_mode))
    old.chmod(mode)
    write_atomically(old, "new")
    assert old.read_text() == "new"
    assert while_written[0] & 0o777 == old.stat().st_mode & 0o777 == mode


def test_a_first_save_has_the_mode_of_any_new_file(old):
    write_atomically(old.with_name("other"), "new")
    assert old.with_name("other").stat().st_mode == old.stat().st_mode


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_no_other(old, monkeypatch, failure):
    def fail(_):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((rl.RLInferError, KeyboardInterrupt)):
        write_atomically(old, "new")
    assert_untouched(old)


@pytest.mark.skipif(os.name != "posix", reason="signals are POSIX")
def test_the_draft_of_a_killed_write_is_private_and_goes_with_the_next_save(old):
    program = (
        "import os, sys; from rlinfer.files.atomic import write_atomically;"
        "os.fsync = lambda _: os.kill(os.getpid(), 9); write_atomically(sys.argv[1], 'new')"
    )
    assert subprocess.run([sys.executable, "-c", program, old]).returncode == -signal.SIGKILL
    (left,) = set(old.parent.iterdir()) - {old}
    assert left.stat().st_mode & 0o077 == 0
    assert old.read_text() == "old"
    write_atomically(old, "old")
    assert_untouched(old)


def test_a_save_leaves_the_draft_of_another_that_is_under_way(old, monkeypatch):
    def save_another(_):
        monkeypatch.undo()
        write_atomically(old.with_name("other"), "other")

    monkeypatch.setattr(os, "fsync", save_another)
    write_atomically(old, "new")
    assert sorted(file.read_text() for file in old.parent.iterdir()) == ["new", "other"]
