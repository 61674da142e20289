import errno
import os

import numpy as np
import pytest

from ltr_cli.core import cache
from ltr_cli.core.files import TEMPORARY_PREFIX
from ltr_cli.core.progress import log_info, log_warning, record_messages


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("LTR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kind"


def load_value(key, value):
    return cache.load_cached_arrays("kind", key, lambda: {"a/b": np.array([value])})["a/b"].item()


def test_least_recently_used_entry_is_evicted(directory):
    assert [load_value(0, 1), load_value(0, 2)] == [1, 1]
    for key in range(1, cache.MAX_ENTRY_COUNT):
        load_value(key, 1)
    for entry in directory.iterdir():
        os.utime(entry, (0, 0))
    load_value(0, 2)
    load_value("new", 1)
    assert len(list(directory.iterdir())) == cache.MAX_ENTRY_COUNT
    assert load_value(0, 2) == 1


def test_cache_hit_repeats_messages():
    def compute():
        log_info("inferred")
        log_warning("suspicious")
        return {"empty": np.zeros((0, 3))}

    for function in (compute, None):
        with record_messages() as messages:
            assert cache.load_cached_arrays("kind", 0, function)["empty"].shape == (0, 3)
        assert messages == [("info", "inferred"), ("warning", "suspicious")]


@pytest.mark.parametrize("name", ["manifest.json", "0.npy"])
@pytest.mark.parametrize("size", [None, 0, 20, -4])
def test_truncated_entry_is_rebuilt(directory, name, size):
    load_value(0, 1)
    [path] = directory.glob(f"*/{name}")
    content = path.read_bytes()
    path.unlink()
    if size is not None:
        path.write_bytes(content[:size])
    assert [load_value(0, 2), load_value(0, 3)] == [2, 2]


def test_only_expired_temporary_directories_are_removed(directory):
    old, new = (directory / f"{TEMPORARY_PREFIX}{age}" for age in ("old", "new"))
    old.mkdir(parents=True)
    new.mkdir()
    os.utime(old, (0, 0))
    load_value(0, 1)
    assert (old.exists(), new.exists()) == (False, True)


def test_unwritable_cache_returns_computed_value(directory):
    directory.parent.write_text("a file in place of the directory")
    assert [load_value(0, 1), load_value(0, 2)] == [1, 2]


def test_full_disk_leaves_no_entry(directory, monkeypatch):
    def save_partially(path, *_, **__):
        path.write_bytes(b"part")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "save", save_partially)
    assert load_value(0, 1) == 1
    assert list(directory.iterdir()) == []
