"""Recorded spaces, as people save them."""

import gzip
import math

import pytest

from autotune.contract import Config, UsageError
from autotune.search import Sampler
from autotune.search.trial import Outcome, Timing, Trial
from autotune.studies import recorded
from autotune.studies.recorded import read_recording, write_recording

CLEAN = "tile,mode,time_ms\n1,a,\n2,a,4\n4,b,2.5\n8,b,1\n"


def read(tmp_path, content, name="space.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_recording(tmp_path / name)


def test_the_score_is_the_optimum_over_the_best_found_and_a_failure_counts(tmp_path):
    recording = read(tmp_path, CLEAN)
    scores = [recording.replay(Sampler.GRID, trials, seed=0) for trials in (1, 2, 3, 4, 99)]
    assert scores == [0, 0.25, 0.4, 1, 1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("space.CSV.GZ", gzip.compress(CLEAN.encode(), mtime=0)),
        ("space.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("space.csv", "\n" + CLEAN.replace(",", " , ") + ",,\n\n"),
        ("space.csv", CLEAN.replace("time_ms", "Time_MS").replace(",a,", ',"a",')),
        ("space.csv", CLEAN.replace("1,a,", "1.0,a,NaN")),
        ("space.csv", CLEAN.replace(",", ";")),
        ("space.csv", CLEAN.replace(",", ";").replace("2.5", "2,5")),
        ("space.csv", CLEAN.replace(",", "\t")),
    ],
)
def test_a_file_saved_another_way_reads_the_same(tmp_path, name, content):
    assert read(tmp_path, content, name).times_ms == read(tmp_path, CLEAN).times_ms


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "first line must name"),
        (CLEAN.replace("mode", "tile"), "each parameter once"),
        (CLEAN + "3,a\n", "line 6 has 2 cells, not 3"),
        (CLEAN + "3,a,fast\n", "line 6: time_ms must be"),
        (CLEAN + "3,a,0\n", "line 6: time_ms must be"),
        (CLEAN + "2,a,7\n", "line 6 repeats"),
        (CLEAN + "3,,7\n", "only some rows have a value for .mode."),
        (CLEAN + "Total,0,7.5\n", "line 6 is the total"),
        ("tile,time_ms\n1,\n", "no config has a time"),
        (CLEAN.encode("utf-16"), "utf-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, complaint):
    with pytest.raises(UsageError, match=f"space.csv: .*{complaint}"):
        read(tmp_path, content)


def test_a_parameter_may_have_the_value_total(tmp_path):
    assert len(read(tmp_path, "mode,time_ms\npartial,1\ntotal,3\n").times_ms) == 2


def test_a_missing_cut_or_oversized_file_is_refused(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="No such file"):
        read_recording(tmp_path / "absent.csv")
    with pytest.raises(UsageError, match="ended before"):
        read(tmp_path, gzip.compress(CLEAN.encode(), mtime=0)[:-12], "space.csv.gz")
    monkeypatch.setattr(recorded, "MOST_BYTES", 16)
    with pytest.raises(UsageError, match="limit"):
        read(tmp_path, CLEAN)


def test_several_algorithms_survive_being_written_and_read(tmp_path):
    fast, failed = Config("tiled", tile=2, mode="a, b"), Config("flat", waves=8)
    trials = [Trial(fast, Outcome.PASSED, Timing(12.5, 0)), Trial(failed, Outcome.WRONG)]
    write_recording(tmp_path / "new" / "space.csv.gz", trials)
    recording = read_recording(tmp_path / "new" / "space.csv.gz")
    assert recording.times_ms == {fast: 0.0125, failed: math.inf}


def test_a_value_that_looks_like_a_formula_is_written_as_text(tmp_path):
    configs = [Config("only", mode=mode) for mode in ("=1+1", "@A1", "-x", "'quoted", -1)]
    write_recording(tmp_path / "s.csv", (Trial(c, Outcome.PASSED, Timing(1, 0)) for c in configs))
    cells = [line.split(",")[1] for line in (tmp_path / "s.csv").read_text().splitlines()[1:]]
    assert cells == ["'=1+1", "'@A1", "'-x", "''quoted", "-1"]
    assert list(read_recording(tmp_path / "s.csv").times_ms) == configs


@pytest.mark.parametrize(
    "text",
    [
        "tile,time_ms,Remarks\n1,0.5,slow\n2,0.25,the best\n",
        "Remarks,tile,time_ms\n,1,0.5\nbest,2,0.25\n",
        "tile,time_ms,Bemerkung,\n1,0.5,,\n2,0.25,gut,\n",
        "time_ms,tile,notes\n0.5,1,a\n0.25,2,b\n",
    ],
)
def test_a_column_of_notes_is_no_parameter(tmp_path, text):
    (path := tmp_path / "space.csv").write_text(text)
    assert read_recording(path).times_ms == {Config("", tile=1): 0.5, Config("", tile=2): 0.25}


def test_a_parameter_may_follow_the_time_and_a_column_with_gaps_is_named(tmp_path):
    (path := tmp_path / "space.csv").write_text("tile,time_ms,unroll\n1,0.5,1\n1,0.25,2\n")
    assert Config("", tile=1, unroll=2) in read_recording(path).times_ms
    path.write_text("tile,Who,time_ms\n1,,0.5\n2,me,0.25\n")
    with pytest.raises(UsageError, match="only some rows have a value for 'Who'"):
        read_recording(path)
