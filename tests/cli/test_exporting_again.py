"""Exports that are updated, shared and imported: what they keep, drop and never carry."""

import json
import threading
from pathlib import Path

import msgspec
import numpy as np
import pytest

from autotune import TunableKernel
from autotune.backends import open_backend
from autotune.contract import Config, UsageError
from autotune.dispatch import forget_choices
from autotune.store import FailedCheck, Results, attachments, exports, read_results, user_store
from tests.cli.test_cache import cache, current, held, put
from tests.faulty.harness import case, tune
from tests.faulty.plugin import TWICE
from tests.store.writers import DEVICE, entry

RELEASED = Path(__file__).parents[1] / "formats" / "0.2.0" / "export.json"
FAST = {"config": {"algorithm": "fast"}, "source": "fast", "time_us": 1}
SAFE = {"config": {"algorithm": "safe"}, "source": "safe", "time_us": 2}


@pytest.fixture
def cpu():
    return open_backend("cpu").device


@pytest.fixture
def file(tmp_path):
    return tmp_path / "out.json"


def export(file, *entries, device=DEVICE, add_binaries=False, binaries_of=None):
    def made_up(entries):
        return {e.source: {e.source.encode().hex() * 5: b"code"} for e in entries}

    results = Results(device=device, entries=entries)
    return exports.write_export(
        file, results, {}, binaries_of or made_up, add_binaries=add_binaries
    )


def test_a_slower_winner_replaces_the_file_s_entry_and_its_binaries(file):
    export(file, entry("a", **FAST), entry("b", source="kept"), add_binaries=True)
    attached = export(file, entry("a", **SAFE))
    assert [e.source for e in read_results(file).entries] == ["safe", "kept"]
    assert {bytes.fromhex(key[:8]) for key in attached.binaries} == {b"safe", b"kept"}


def test_exports_at_once_lose_nothing_and_remove_a_killed_one_s_draft(file):
    (draft := file.with_name(f".{file.name}.0123.tmp")).write_text("{")
    other = threading.Thread(target=export, args=(file, entry("b")))

    def slowly(entries):
        other.start()
        other.join(0.2)
        return {}

    export(file, entry("a"), add_binaries=True, binaries_of=slowly)
    other.join()
    assert [e.id for e in read_results(file).entries] == ["a", "b"]
    assert not draft.exists()


def test_a_winner_that_the_file_knows_to_be_wrong_is_not_exported(file):
    export(file, entry("a", **SAFE, wrong={"fast": "fast"}))
    with pytest.warns(UserWarning, match="winner of a is wrong"):
        export(file, entry("a", **FAST))
    assert read_results(file).entries[0].source == "safe"


@pytest.mark.parametrize("wrong_one_is_ours", [False, True])
def test_an_import_never_leaves_a_wrong_winner_serving(cpu, file, wrong_one_is_ours):
    unaware = [entry("a", **FAST), current(cpu, "b", time_us=1)]
    failed = FailedCheck("wrong", unaware[1].source)
    aware = [entry("a", **SAFE, wrong={"fast": "fast"}), current(cpu, "b", failed=failed)]
    ours, theirs = (unaware, aware) if wrong_one_is_ours else (aware, unaware)
    export(file, *theirs, device=cpu)
    put(cpu, *ours)
    cache("import", file)
    assert (held(cpu)["a"].source, held(cpu)["b"].failed) == ("safe", failed)


def test_a_search_stores_which_configs_are_wrong_with_or_without_a_winner(cpu):
    won, lost = case("sound", "skips", id="won"), case("skips", id="lost")
    tune(open_backend("cpu"), won, lost)
    sound, skips = (Config("loop", fault=fault) for fault in ("sound", "skips"))
    for each in (won, lost):
        assert held(cpu)[each.id].condemns(TWICE, each.problem, cpu, skips)
    assert not held(cpu)["won"].condemns(TWICE, won.problem, cpu, sound)
    assert "never written" in held(cpu)["lost"].why_failed(TWICE, lost.problem, cpu)


def test_a_user_s_winner_that_proved_wrong_stays_out_after_an_import(file):
    text = """__global__ void k(const int* x, int* y) {
      if (!FAST) for (volatile int i = 0; i < 5000000; ++i) {}
      y[0] = FAST ? x[0] : abs(x[0]);
    }"""
    kernel = TunableKernel(
        text, "k", args="x y", outputs="y", space={"FAST": [0, 1]}, block=1, grid=1
    )
    y = np.int32([0])
    assert kernel.tune(np.int32([1]), y, expected={"y": [1]}).config.params == {"FAST": 1}
    cache("export", file)
    kernel.tune(np.int32([-1]), y, expected={"y": [1]})
    cache("import", file)
    forget_choices()
    kernel(np.int32([-1]), y)
    assert y[0] == 1


def test_no_value_of_a_user_s_array_is_exported(file):
    def text():
        studies = exports.read_export(file)[1].studies.values()
        return file.read_bytes() + b"".join(map(attachments.unpack, studies))

    file.write_bytes(RELEASED.read_bytes())
    assert b"987654321" in text()
    failed = FailedCheck("wrong: y[0] is 987654321", "fast")
    export(file, entry("a", **FAST, failed=failed), device=read_results(file).device)
    assert b"987654321" not in text()
    assert "4 of 4 studies" in cache("import", file).stdout


def test_an_export_unpacks_within_a_limit(file, monkeypatch):
    monkeypatch.setattr(attachments, "MOST_UNPACKED_BYTES", 3 << 20)
    studies = {f"op/a.{i:012}.log": attachments.pack(bytes(1 << 20)) for i in range(4)}
    file.write_bytes(msgspec.json.encode(json.loads(RELEASED.read_text()) | {"studies": studies}))
    with pytest.raises(UsageError, match="more than its limit of 3 MiB"):
        cache("import", file)
    assert not user_store().files()
