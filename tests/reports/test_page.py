"""The HTML report, from a cache whose figures are made up here."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
from typer.testing import CliRunner

from autotune.catalogue import Case
from autotune.cli import app
from autotune.contract import Config, Device
from autotune.registry import load_registry
from autotune.reports.page.analysis import effects
from autotune.search.space import Space
from autotune.search.trial import Outcome, Timing, Trial
from autotune.store import Entry, Peaks, fingerprint, shipped_store, user_store
from autotune.store.peers import PeerComparison, peers_path, save_comparison
from autotune.studies.journal import Journal, StudyInfo
from autotune.studies.paths import JournalPaths

image = pytest.importorskip("matplotlib.image")
pytest.importorskip("jinja2")

GPU = Device("Big <i>card</i>", "sm_90", 132, 90, 232448, 50 << 20)
PEAKS = Peaks(1000, 1000, {"$\\bad{<b>$": 50})
NASTY = '</title></svg><script>alert("é漢")</script>$\\x{$ {{ 7 * 7 }}'
WINNER = Config("strided", threads=256, items=4)
PLUGIN = (Path(__file__).parents[2] / "examples" / "saxpy.py").read_text()
PLUGIN += """
import dataclasses
from autotune import Work

FLOPS = dataclasses.replace(SAXPY, name="flops", work=lambda p: Work(2 * p.n, r"$\\bad{<b>$"))

@hookimpl
def autotune_families():
    return [Family("saxpy", [SAXPY]), Family("flops", [FLOPS])]
"""


def passed(time_us, algorithm="strided", **params):
    return Trial(Config(algorithm, **params), Outcome.PASSED, Timing(time_us, 0.0))


TRIALS = [
    passed(30.0, threads=128, items=1),
    passed(30.1, threads=256, items=1),
    Trial(Config("strided", threads=512, items=1), Outcome.WRONG, reason=f"z[7] is {NASTY}"),
    passed(15.1, threads=128, items=4),
    passed(15.0, threads=256, items=4),
]


@pytest.fixture(autouse=True)
def ops(cache_dir, tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    monkeypatch.setenv("AUTOTUNE_PLUGINS", str(tmp_path / "plugin.py"))
    return load_registry().ops


def store(op, name, n=10**6, *, entry="current", race="current", trials=TRIALS, raced=WINNER):
    """The limit for the usual `n` is 12 µs."""
    case = Case(name, op, op.problem(n))

    def record(config, source):
        current = fingerprint(op.plan(case.problem, GPU, config))
        named = {"id": name, "op": op.name, "problem": {"n": n}, "config": config.as_dict()}
        return named | {"source": current if source == "current" else source, "versions": {}}

    with user_store().update(GPU) as results:
        results.peaks = PEAKS
        if entry:
            times = {"time_us": 15.0, "spread_us": 0.1, "default_time_us": 30.0, "error": 0}
            results.put(Entry(**record(WINNER, entry), **times))
    if race:
        times = {"time_us": 16.0, "spread_us": 0.1, "peers_us": {NASTY: 48.0, "slow": 99.0}}
        save_comparison(
            user_store(), GPU, PEAKS, case.problem, PeerComparison(**record(raced, race), **times)
        )
    if trials:
        named = {"id": name, "op": op.name, "problem": {"n": n}, "device": GPU}
        info = StudyInfo(**named, candidates=9, rejections={"strided: n < 4 & odd": 3}, source="1")
        space = Space({"strided": op.algorithms["strided"].space})
        journal = Journal(JournalPaths(user_store()).path(GPU, case), space, info, resume=False)
        for trial in trials:
            journal.add(trial)


@pytest.fixture
def report(tmp_path):
    def report(*args):
        path = tmp_path / "new folder" / "report.html"
        done = CliRunner().invoke(app, ["report", "-o", str(path), *args], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        # The body is well-formed XML too, so a name that had become markup would show in the tree.
        return ElementTree.fromstring(re.search(r"(?s)<body>.*</body>", path.read_text())[0])

    return report


def words(element):
    return " ".join(" ".join(element.itertext()).split())


def test_a_problem_has_its_times_search_parameters_and_rejections(ops, report):
    store(ops["saxpy"], "plain")
    page = report()
    (problem,) = page.iter("details")
    assert words(problem.find("summary")) == "plain 1 rejected 15.00 80% 2.00× 3.00×"
    text = words(problem)
    assert "limit 12.00 µs tuned 15.00 µs default 30.00 µs" in text
    assert f"tuned, beside the peers 16.00 µs {NASTY} 48.00 µs slow 99.00 µs" in text
    assert "Search: 5 of 9 candidates" in text
    assert "items 100% 1: 2.00× 4: 1.00× threads 0%" in text
    assert f"wrong strided items=1 threads=512 z[7] is {NASTY}" in text
    assert "3 strided: n < 4 & odd" in text
    assert len(problem.findall(".//svg")) == 1


def test_names_stay_text_and_the_page_needs_nothing_else(ops, report):
    store(ops["saxpy"], NASTY + "\x1b\x00")
    store(ops["flops"], "sums")
    page = report()
    assert not {element.tag for element in page.iter()} & {"script", "img", "link"}
    assert page.findtext(".//h2") == GPU.name
    memory, arithmetic, *_ = page.iter("figure")
    assert memory.findtext(".//a/title").strip() == NASTY + r"\x1b\x00"
    assert "$\\bad{<b>$" in words(arithmetic)
    ids = [element.get("id") for element in page.iter() if element.get("id")]
    assert len(set(ids)) == len(ids)
    targets = {element.get("href") for element in page.iter()} - {None}
    assert targets <= {f"#{name}" for name in ids}


@pytest.mark.parametrize(
    ("stored", "summary", "absent"),
    [
        ({"entry": "edited", "race": "edited"}, "p stale", "µs"),
        ({"race": "edited"}, "p 1 rejected 15.00 80% 2.00×", "48.00"),
        ({"entry": "edited"}, "p stale 16.00 75% 3.00×", "15.00"),
        ({"entry": None, "trials": None}, "p untuned 16.00 75% 3.00×", "default"),
        ({"entry": None, "race": None}, "p untuned", "µs"),
        ({"entry": None, "race": None, "trials": TRIALS[2:3]}, "p failed", "µs"),
        ({"raced": TRIALS[0].config}, "p 1 rejected 15.00 80% 2.00× 3.20×", "16.00"),
    ],
)
def test_only_figures_of_todays_source_are_quoted(ops, report, stored, summary, absent):
    store(ops["saxpy"], "p", **stored)
    (problem,) = report().iter("details")
    assert words(problem.find("summary")) == summary
    assert absent not in words(problem)


def test_shipped_results_fill_an_empty_page_and_stand_behind_a_bench(ops, report):
    store(ops["saxpy"], "benched", trials=None)
    store(ops["saxpy"], "other", 10**3, race=None, trials=None)
    shipped_store().folder.mkdir()
    user_store().path(GPU).rename(shipped_store().path(GPU))
    assert list(map(words, report().iter("summary"))) == ["benched shipped 15.00 80% 2.00× 3.00×"]
    peers_path(user_store(), GPU).unlink()
    rows = [words(row).split()[:2] for row in report().iter("summary")]
    assert rows == [["benched", "shipped"], ["other", "shipped"]]


def test_a_family_keeps_its_colour_from_plot_to_plot(ops, report):
    store(ops["flops"], "first")
    store(ops["saxpy"], "second")
    links = (link for link in report().iter("a") if words(link) == "second")
    fills = [re.findall(r"fill: (#\w+)", ElementTree.tostring(a, "unicode")) for a in links]
    assert fills == [["#e69f00"]] * 3


def test_without_its_plugin_a_problem_is_listed_with_no_times(ops, report, monkeypatch):
    store(ops["saxpy"], "p")
    monkeypatch.delenv("AUTOTUNE_PLUGINS")
    (problem,) = report().iter("details")
    assert words(problem.find("summary")) == "p no plugin"


def test_problems_of_one_id_are_told_apart_and_in_order(ops, report):
    for n in (10, 9):
        store(ops["saxpy"], "p", n, entry="edited", race=None, trials=None)
    assert [words(row) for row in report().iter("summary")] == ["p n 9 stale", "p n 10 stale"]


def test_a_family_or_a_device_narrows_the_page(ops, report):
    store(ops["saxpy"], "one", entry=None, race=None)
    store(ops["flops"], "other", entry=None, race=None)
    assert [words(row) for row in report("FLOPS").iter("summary")] == ["other untuned"]
    assert "Nothing has been tuned yet" in words(report("--device", "cpu"))


def test_unreadable_files_are_named_and_left_as_they_are(ops, report, cache_dir):
    store(ops["saxpy"], "p", trials=None)
    (cache_dir / "torn.json").write_text('{"format": 1, "dev')
    newer = msgspec.json.encode({"format": 2})
    peers_path(user_store(), GPU).write_bytes(newer)
    with pytest.warns(UserWarning) as said:
        assert words(report().find(".//summary")) == "p 15.00 80% 2.00×"
    assert any("torn.json is damaged" in str(warning.message) for warning in said)
    with pytest.raises(Exception, match="needs a newer autotune"):
        store(ops["saxpy"], "q", trials=None)
    assert peers_path(user_store(), GPU).read_bytes() == newer


def test_a_missing_extra_and_a_bad_path_are_named(tmp_path, monkeypatch):
    done = CliRunner().invoke(app, ["report", "-o", str(tmp_path)])
    assert str(done.exception) == f"cannot write {tmp_path}: Is a directory"
    monkeypatch.delitem(sys.modules, "autotune.reports.page.render")
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert 'pip install ".[report]"' in str(CliRunner().invoke(app, ["report"]).exception)


def test_a_parameter_does_not_matter_just_for_having_many_values():
    trials = [passed(10.0 + n % 2 * 10, parity=n % 2, serial=n, fixed=1) for n in range(8)]
    trials.append(passed(40.0, "other", parity=7))
    found = {effect.name: effect for effect in effects(trials, trials[0].config)}
    assert list(found) == ["parity", "algorithm", "serial"]
    assert (found["parity"].share, found["serial"].share) == (pytest.approx(1), 0)
    assert dict(found["algorithm"].best) == pytest.approx({"other": 4, "strided": 1})


def test_chromium_draws_the_page_and_a_dots_link_opens_its_row(ops, report, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    store(ops["saxpy"], NASTY)
    link = report().find(".//figure//a").get("href")
    quiet = "gpu", "quic", "background-networking", "component-update", "sync"
    command = [browser, "--headless", "--no-first-run", *(f"--disable-{what}" for what in quiet)]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--window-size=1280,2000"]
    command += [f"--screenshot={tmp_path / 'page.png'}", "--dump-dom"]
    page = (tmp_path / "new folder" / "report.html").as_uri()
    shown = subprocess.run([*command, page + link], capture_output=True, text=True, timeout=120)
    assert '<details open="">' in shown.stdout
    assert "<script" not in shown.stdout
    pixels = (255 * image.imread(tmp_path / "page.png")[..., :3]).round()
    peers_bars, roof_and_limit = (
        (pixels == c).all(-1).sum() for c in [(230, 159, 0), (48, 54, 61)]
    )
    assert peers_bars > 2000
    assert roof_and_limit > 500


def test_a_workload_is_shown_by_cost_with_its_total(ops, report, tmp_path):
    for name, n in (("once", 1000), ("often", 2000), ("elsewhere", 3000)):
        store(ops["saxpy"], name, n, race=None, trials=())
    rows = ("a", 1000, 1, "'<b>head</b>'"), ("b", 2000, 3, "'x.0', 'x.1'"), ("new", 7, 9, "")
    table = "[[problem]]\nid = '{}'\nop = 'saxpy'\nn = {}\ncount = {}\nlayers = [{}]\n"
    (tmp_path / "model.toml").write_text("".join(table.format(*row) for row in rows))
    page = report("--catalog", str(tmp_path / "model.toml"))
    assert [*map(words, page.find(".//table[@class='workload']"))][1:] == [
        "b x.0, x.1 3 15.00 45.00 75.0%",
        "a <b>head</b> 1 15.00 15.00 25.0%",
        "new 9",
    ]
    assert "Workload: 60.00 µs in all The total leaves out 1 of 3 problems" in words(page)
    assert "elsewhere" not in words(page)
