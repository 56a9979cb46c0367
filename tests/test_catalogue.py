import dataclasses
import math
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import pytest

from autotune.catalogue import MOST_CHARACTERS, decode_problem, pick, read_catalogue, vary
from autotune.contract import UsageError
from autotune.registry import load_registry
from autotune.store import problem_fields
from tests.faulty.plugin import TWICE

REGISTRY = load_registry()

CLEAN = """\
[[problem]]
id = "größe_池化"
op = "max_pool"
tags = ["stem"]
batch = 2
size = [8, 8]
channels = 4
kernel_size = 2
dtype = "bfloat16"
"""
OTHER = CLEAN.replace("größe_池化", "other[1]").replace("stem", "head")


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        path = tmp_path / "mine.toml"
        path.write_bytes(text.encode(encoding))
        return read_catalogue(path, REGISTRY.ops)

    return read


def ids(cases):
    return [case.id for case in cases]


def test_a_row_becomes_a_case(read):
    [case] = read(CLEAN)
    assert (case.id, case.op.name, case.tags, case.count) == (
        "größe_池化",
        "max_pool",
        ("stem",),
        1,
    )
    assert (case.problem.kernel_size, case.problem.dtype) == ((2, 2), "bfloat16")
    assert read(CLEAN + "count = 53")[0].count == 53


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("max_pool", "Max_POOL").replace("bfloat16", "BFloat16"),
        CLEAN.replace("problem", "Problem").replace("id =", "ID =").replace("batch", "Batch"),
        CLEAN.replace('= "', '= " ').replace('"\n', ' "\n'),
        CLEAN.replace('["stem"]', '"stem"').replace("size = 2", "size = [2, 2]"),
    ],
    ids=["mark", "CRLF", "CR", "names' case", "keys' case", "spaces", "lists of one"],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, saved):
    assert read(saved) == read(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("channels", "chanels", "there is no field 'chanels'; did you mean 'channels'?"),
        ("batch = 2", "batch = 2\nis_max = true", "there is no field 'is_max'"),
        ("batch = 2", "batch = 2\nBATCH = 3", "batch is given twice"),
        ("batch = 2", 'batch = "2"', "batch: expected int, got str"),
        ("batch = 2", "batch = true", "batch: expected int, got bool"),
        ("batch = 2", "batch = 2.5", "batch: expected int, got float"),
        ("batch = 2", "batch = -1", "batch must be from 0"),
        ("batch = 2", "", "batch is missing"),
        ("[8, 8]", '[8, "8"]', "size: expected int, got str"),
        ("batch = 2", "batch = 2\ncount = 0", "count: expected int >= 1"),
        ('["stem"]', "[3]", "tags: expected str, got int"),
        ("bfloat16", "half", "dtype must be one of float32"),
        ("max_pool", "maxpool", "there is no op 'maxpool'; did you mean 'max_pool'?"),
        ('op = "max_pool"', "", "op is missing"),
    ],
)
def test_a_bad_field_names_the_file_the_problem_and_the_field(read, old, new, message):
    with pytest.raises(UsageError, match=re.escape(f"mine.toml: problem 'größe_池化': {message}")):
        read(OTHER + CLEAN.replace(old, new))


@pytest.mark.parametrize("line", ["", 'id = " "'])
def test_a_problem_with_no_id_is_named_by_its_number(read, line):
    with pytest.raises(UsageError, match="problem 2: id is missing"):
        read(OTHER + CLEAN.replace('id = "größe_池化"', line))


@pytest.mark.parametrize("twin", ["größe", "GRÖSSE", unicodedata.normalize("NFD", "größe")])
def test_a_duplicate_id_names_both_problems(read, twin):
    with pytest.raises(UsageError, match="id: problems 1 and 3 have the same one"):
        read(CLEAN + OTHER + CLEAN.replace("größe", twin))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("[[problem]]", "[problem]"), r"start each problem with \[\[problem\]\]"),
        (CLEAN.replace("[[problem]]", "[[problems]]"), "'problems' is out of place"),
        (CLEAN.replace("[[problem]]", ""), "'id' is out of place"),
        (CLEAN.replace('"max_pool"', "“max_pool”"), "not valid TOML.*line 3"),
        (CLEAN.replace("op = ", "op =\xa0"), r"line 3.*op =\\xa0"),
        ("a = " + "[" * 10_000, "not valid TOML"),
        ("#" * (MOST_CHARACTERS + 1), "at most 8,000,000 characters"),
    ],
    ids=["one table", "plural", "no header", "curly quotes", "hard space", "too deep", "too long"],
)
def test_a_bad_file_is_named_with_the_cause(read, text, message):
    with pytest.raises(UsageError, match=f"mine.toml: .*{message}"):
        read(text)


def test_another_encoding_is_named(read):
    with pytest.raises(UsageError, match=r"mine\.toml: .*save it as UTF-8"):
        read(CLEAN, "utf-16")


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path, cause in ((tmp_path / "none.toml", "No such file"), (tmp_path, "Is a directory")):
        with pytest.raises(UsageError, match=f"{path.name}: {cause}"):
            read_catalogue(path, {})


def test_pick_matches_ids_tags_and_globs_in_any_case(read):
    cases = read(CLEAN + OTHER)
    assert ids(pick(cases, [])) == ids(pick(cases, ["HEAD", "stem"])) == ids(cases)
    assert ids(pick(cases, [unicodedata.normalize("NFD", "GRÖ*")])) == ["größe_池化"]
    assert ids(pick(cases, ["other[1]"])) == ["other[1]"]
    with pytest.raises(UsageError, match="no problem 'stme'; did you mean 'stem'"):
        pick(cases, ["head", "stme"])


def test_vary_sets_the_fields_that_a_problem_has(read):
    [case] = read(CLEAN)
    varied = vary(case, batch=5, dtype=None, colour="red")
    assert (varied.id, varied.problem.batch, varied.problem.dtype) == (case.id, 5, "bfloat16")
    with pytest.raises(UsageError, match="größe_池化: dtype must be"):
        vary(case, dtype="int3")


@dataclass(frozen=True)
class Draw:
    count: int
    shape: tuple[int, ...] | None = None

    def __post_init__(self):
        assert 10 % self.count == 0


def test_a_problem_s_own_count_and_optional_lists():
    ops = {"twice": dataclasses.replace(TWICE, problem=Draw)}
    [case] = read_catalogue([{"id": "a", "op": "twice", "count": 5, "shape": 3}], ops)
    assert (case.problem, case.count) == (Draw(5, (3,)), 1)
    with pytest.raises(UsageError, match=r"problem 'a': .*\.py:\d+: ZeroDivisionError"):
        read_catalogue([{"id": "a", "op": "twice", "count": 0}], ops)


@pytest.mark.parametrize("family", REGISTRY.families.values(), ids=REGISTRY.families)
def test_built_in_problems_come_back_from_their_stored_form(family):
    cases = read_catalogue(family.catalog, REGISTRY.ops)
    assert cases
    for case in cases:
        assert decode_problem(case.op, problem_fields(case.problem)) == case.problem


def test_the_manual_s_example_reads(read):
    page = Path(__file__).parents[1] / "docs" / "catalogues.md"
    [case] = read(re.search(r"(?s)```toml\n(.*?)```", page.read_text())[1])
    assert (case.id, case.problem.kernel_size) == ("stem", (3, 3))


@pytest.mark.parametrize(
    ("hint", "message"),
    [
        ("Missing", "the field types of Odd are unusable: name 'Missing'"),
        (tuple[int, ...] | list[str], "the field types of Odd are unusable"),
        (list[int], r"n must be .* or a tuple of them, not \[1\]"),
        (frozenset[int], "n must be .* not frozenset"),
    ],
)
def test_a_problem_class_that_no_catalogue_can_fill_is_named(hint, message):
    odd = dataclasses.make_dataclass("Odd", [("n", hint)], frozen=True)
    ops = {"odd": dataclasses.replace(TWICE, problem=odd, samples=())}
    with pytest.raises(UsageError, match=message):
        read_catalogue([{"id": "a", "op": "odd", "n": [1]}], ops)


@pytest.mark.parametrize("low", [math.inf, -math.inf, math.nan])
def test_a_number_that_the_cache_would_store_as_null_is_refused(low):
    clamp = dataclasses.make_dataclass("Clamp", [("low", float)], frozen=True)
    ops = {"clamp": dataclasses.replace(TWICE, problem=clamp, samples=())}
    with pytest.raises(UsageError, match="problem 'a': low must be a bool, a finite number"):
        read_catalogue([{"id": "a", "op": "clamp", "low": low}], ops)


@pytest.mark.parametrize("line", ["KEY = 1", "[KEY]", "[[ KEY ]]", "x = {a = 1, KEY = 1}"])
@pytest.mark.parametrize("part", ["a.", '"a\\"" . ', "'a'."])
def test_a_deeply_dotted_key_is_refused_before_it_is_parsed(tmp_path, line, part):
    path = tmp_path / "deep.toml"
    path.write_text("[[problem]]\n" + line.replace("KEY", part * 1000 + "a"))
    with pytest.raises(UsageError, match="line 2 has a key with many dots"):
        read_catalogue(path, {})
