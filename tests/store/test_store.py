import dataclasses
import errno
import json
import os
import shutil
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest

import autotune
from autotune.catalogue import read_catalogue
from autotune.contract import Config, Device
from autotune.dispatch import choose
from autotune.plugins import pool
from autotune.registry import load_registry
from autotune.store import Peaks, Results, StoreError, codec, files, problem_fields, user_store
from autotune.store.peers import load_comparisons, save_comparison
from tests.faulty.harness import python
from tests.faulty.plugin import TWICE, Twice
from tests.store.writers import DEVICE, entry

# Every later version must open this file as it is. Its figures are made up.
FORMAT_1 = Path(__file__).with_name("format-1.json")
EXAMPLE_GPU = Device("Example GPU", "sm_90", 132, 90, 232448, 52428800)

DAMAGED = {
    "empty": b"",
    "cut short": FORMAT_1.read_bytes()[:400],
    "zeroed": bytes(4096),
    "not UTF-8": b'{"format": 1, "note": "\xff"}',
    "a list": b"[1, 2]",
    "someone else's": b'{"name": "package"}',
    "no format": FORMAT_1.read_bytes().replace(b'"format": 1,', b""),
    "no entries": FORMAT_1.read_bytes().replace(b'"entries"', b'"entry"'),
    "a wrong type": FORMAT_1.read_bytes().replace(b"50.0", b'"fast"'),
    "a negative time": FORMAT_1.read_bytes().replace(b"50.0", b"-50.0"),
    "too deep": b'{"format": 1, "a": ' + b"[" * 100_000,
}


@pytest.fixture
def store():
    return user_store()


def put(store, *entries, device=DEVICE):
    with store.update(device) as results:
        results.put(*entries)


def ids(store):
    return sorted(entry.id for entry in store.read(DEVICE, strict=True).entries)


def run_writers(mode):
    with python("-m", "tests.store.writers", mode) as writers:
        finished, said = writers.communicate()
    assert writers.returncode == 0, said
    return finished.split()


def pooling_works():
    x = np.arange(4, dtype=np.float32).reshape(1, 4, 1)
    return pool.max_pool1d(x, 2).ravel().tolist() == [1, 3]


def test_sixteen_writers_lose_nothing(store):
    finished = run_writers("crowd")
    assert len(finished) == 160
    assert ids(store) == sorted(finished)


def test_200_kills_lose_nothing_that_was_finished(store):
    finished = run_writers("kills")
    assert finished
    assert set(ids(store)) >= set(finished)
    put(store, entry("afterwards"))
    assert {file.name for file in store.folder.iterdir() if file.is_file()} == {
        store.path(DEVICE).name
    }


def test_a_writer_removes_only_its_own_file_s_drafts(store):
    ours = store.folder / f".{store.path(DEVICE).name}.0f.tmp"
    theirs = store.folder / f".{store.path(EXAMPLE_GPU).name}.0f.tmp"
    ours.touch()
    theirs.touch()
    put(store, entry("a"))
    assert (ours.exists(), theirs.exists()) == (False, True)


@pytest.mark.parametrize("content", DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_file_is_kept_aside(store, content):
    path = store.path(DEVICE)
    for number in (1, 2):
        path.write_bytes(content)
        with pytest.warns(UserWarning, match="is damaged.*carrying on without it"):
            assert store.read(DEVICE).entries == []
        assert path.read_bytes() == content
        with pytest.warns(UserWarning, match=rf"is damaged.*kept as .*\.damaged-{number}"):
            put(store, entry("new"))
    assert ids(store) == ["new"]
    assert [file.read_bytes() for file in store.folder.glob("*.damaged-*")] == [content] * 2


@pytest.mark.parametrize(
    "content",
    [b'{"format": 2, "entries": {}}', FORMAT_1.read_bytes().replace(b": 1,", b": 2,", 1)],
    ids=["another layout", "the same layout"],
)
def test_a_newer_format_is_left_untouched(store, content):
    store.path(DEVICE).write_bytes(content)
    with pytest.raises(StoreError, match="has format 2"):
        store.read(DEVICE)
    with pytest.raises(StoreError, match="has format 2, so it needs a newer autotune"):
        put(store, entry("a"))
    assert store.path(DEVICE).read_bytes() == content
    assert not list(store.folder.glob("*damaged*"))


@pytest.mark.parametrize(("content", "news"), [(b"{", "damaged"), (b'{"format": 2}', "newer")])
@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_dispatch_carries_on_without_a_file_that_it_cannot_use(store, backend, content, news):
    store.path(backend.device).write_bytes(content)
    with pytest.warns(UserWarning, match=news):
        assert pooling_works()
    assert store.path(backend.device).read_bytes() == content


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EDQUOT])
def test_a_failed_write_keeps_the_file_and_leaves_no_draft(store, monkeypatch, code):
    def fail(descriptor):
        raise OSError(code, os.strerror(code))

    put(store, entry("a"))
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(StoreError, match=f"cannot write .*json: {os.strerror(code)}"):
        put(store, entry("b"))
    assert ids(store) == ["a"]
    assert not list(store.folder.glob(".*"))


def test_a_folder_that_cannot_be_written_stops_run_but_not_dispatch(tmp_path, monkeypatch, cli):
    (tmp_path / "file").touch()  # permissions would not stop root
    monkeypatch.setenv("AUTOTUNE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert pooling_works()
    done = cli("run", "pool", "--device", "cpu")
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(f"error: cannot write {tmp_path}")


def test_what_could_not_be_read_back_is_not_written(store):
    put(store, entry("a"))
    with pytest.raises(StoreError, match=r"cannot write .*error"):
        put(store, entry("b", error=float("nan")))
    assert ids(store) == ["a"]


def test_the_size_limit_holds_both_ways_and_is_not_damage(store, monkeypatch):
    put(store, entry("a"))
    content = store.path(DEVICE).read_bytes()
    for limit, refusal in ((len(content), "cannot write"), (len(content) - 1, "cannot read")):
        monkeypatch.setattr(files, "MOST_BYTES", limit)
        with pytest.raises(StoreError, match=f"{refusal} .*at most"):
            put(store, entry("b"))
        assert store.path(DEVICE).read_bytes() == content


def test_foreign_entries_and_unknown_keys_are_preserved(store):
    document = json.loads(FORMAT_1.read_bytes())
    for part in (document, document["device"], document["peaks"], *document["entries"]):
        part |= {"added later": [1, {"deep": None}], "unknown": 7}
    store.path(EXAMPLE_GPU).write_text(json.dumps(document))
    put(store, entry("new", op="zzz"), device=EXAMPLE_GPU)
    after = json.loads(store.path(EXAMPLE_GPU).read_bytes())
    assert after["entries"].pop()["id"] == "new"
    assert after == document


@pytest.mark.parametrize("windows", [False, True])
def test_format_1_opens_and_is_written_back_as_it_was(store, windows):
    content = FORMAT_1.read_bytes()
    saved = b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n") if windows else content
    store.path(EXAMPLE_GPU).write_bytes(saved)
    with store.update(EXAMPLE_GPU) as results:
        assert results.device == EXAMPLE_GPU
        assert results.peaks == Peaks(3000.0, 2900.0, {"float16": 600.0})
        times = [(e.id, e.time_us, e.default_time_us) for e in results.entries]
        assert times == [("größe", 3.0, None), ("deep", 50.0, 55.0)]
    assert store.path(EXAMPLE_GPU).read_bytes() == content


def test_format_1_still_steers_dispatch(store):
    shutil.copy(FORMAT_1, store.folder / "example-gpu-sm_90-132.json")
    row = {"id": "a", "op": "max_pool", "batch": 64, "size": [28, 28], "channels": 512}
    row |= {"kernel_size": 2, "return_indices": True}
    [case] = read_catalogue([row], load_registry().ops)
    choice = choose(case.op, case.problem, EXAMPLE_GPU)
    assert (choice.origin, choice.config.params["tile"], choice.time_us) == ("user", 2, None)


def test_one_id_holds_a_dtype_and_a_batch_side_by_side(store):
    problems = [Twice(), Twice(dtype="float16"), Twice(batch=2), Twice()]
    for time_us, problem in enumerate(problems):
        put(store, entry("same", "twice", problem=problem_fields(problem), time_us=time_us))
    results = store.read(DEVICE)
    assert [results.find(TWICE, problem).time_us for problem in problems] == [3, 1, 2, 3]
    assert len(results.entries) == 3


def test_the_file_does_not_depend_on_the_order_of_tuning(store):
    contents = set()
    for order in ("abc", "cab"):
        store.path(DEVICE).unlink(missing_ok=True)
        for name in order:
            put(store, entry(name))
        contents.add(store.path(DEVICE).read_bytes())
    assert len(contents) == 1


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_a_call_finds_the_entry_of_a_catalogue_row_with_defaults(store, backend):
    row = {"id": "a", "op": "max_pool", "batch": 1, "size": 4, "channels": 1, "kernel_size": 2}
    [case] = read_catalogue([row], load_registry().ops)
    config = case.op.default_config(case.problem, backend.device).as_dict()
    tuned = entry("a", "max_pool", problem=problem_fields(case.problem), config=config)
    put(store, tuned, device=backend.device)
    assert autotune.explain(pool.max_pool1d, np.ones((1, 4, 1), np.float32), 2).origin == "user"


def test_numpy_values_are_stored_as_plain_ones(store):
    config = Config("loop", threads=np.int64(64)).as_dict()
    put(store, entry("a", "twice", problem=problem_fields(Twice(batch=np.int32(7))), config=config))
    assert store.read(DEVICE).find(TWICE, Twice(batch=7)).config["threads"] == 64


def test_a_linked_file_stays_linked(store, tmp_path):
    store.path(DEVICE).symlink_to(tmp_path / "kept-in-git.json")
    put(store, entry("a"))
    assert store.path(DEVICE).is_symlink()
    assert ids(store) == ["a"]


def test_a_device_s_name_is_never_a_path(store):
    device = dataclasses.replace(DEVICE, name="../A/B", architecture="/../sm_90")
    assert store.path(device) == store.folder / "a-b-sm_90-132.json"


def test_the_peers_file_keeps_unknown_keys(store):
    path = store.folder / "peers" / store.path(EXAMPLE_GPU).name
    document = json.loads((FORMAT_1.parents[1] / "formats" / "peers-1.json").read_text())
    for part in (document, document["device"], document["peaks"], *document["races"]):
        part["added later"] = 7
    path.parent.mkdir()
    path.write_text(json.dumps(document))
    [file] = load_comparisons(store)
    other = msgspec.structs.replace(file.comparisons[0], id="zzz", op="other")
    save_comparison(store, EXAMPLE_GPU, file.peaks, Twice(), other)
    after = json.loads(path.read_text())
    assert after["races"].pop()["id"] == "zzz"
    assert after == document


def test_a_long_run_encodes_and_decodes_each_entry_once(store, monkeypatch):
    calls = []
    for name in ("_text", "decode_results"):
        module = codec if name == "_text" else sys.modules["autotune.store.store"]
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, real=real: calls.append(real) or real(*a))
    for number in range(20):
        put(store, entry(str(number)))
    assert len(calls) == 20
    put(user_store(), entry("another writer's"))
    put(store, entry("last"))
    assert len(ids(store)) == 22


def test_nearest_sees_entries_added_and_replaced_since_it_was_indexed():
    def sized(size, id=None):
        return entry(id or str(size), problem={"size": size})

    def nearest():
        return [found.id for found in results.nearest("scale", {"size": 1000}, 2)]

    results = Results(device=DEVICE, entries=map(sized, range(100)))
    assert nearest() == ["99", "98"]
    results.put(sized(900), sized(99, "again"))
    assert nearest() == ["900", "again"]
