"""What each release wrote, and what its users wrote, must stay readable."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parent / "samples"
HOST = ("--device", "host")


@pytest.fixture(params=sorted(path.parent for path in SAMPLES.glob("*/cache.json.gz")), ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def cache(release, tmp_path):
    """The release's cache with its journal, which is here the older file of the two."""
    shutil.copy(release / "cache.json.journal", tmp_path)
    path = tmp_path / "cache.json"
    path.write_bytes(gzip.decompress((release / "cache.json.gz").read_bytes()))
    return path


def is_within(old, new):
    """Whether `new` says all that `old` does. Objects may have gained members."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def test_a_cache_and_its_journal_show_as_they_did(gemmsmith, release, cache):
    result = gemmsmith("cache", "show", cache, "--json")
    assert is_within(
        json.loads(gzip.decompress((release / "cache_shown.json.gz").read_bytes())), json.loads(result.stdout)
    )
    assert result.stderr == ""
    gemmsmith("report", cache, "-o", cache.with_suffix(".html"))


def test_saving_a_cache_and_its_journal_loses_nothing(gemmsmith, cache):
    journal = cache.with_suffix(".json.journal")
    stored = json.loads(cache.read_text())
    appended = [problem for line in journal.read_text().splitlines() for problem in json.loads(line)["problems"]]
    gemmsmith("cache", "merge", cache, "-o", cache)
    saved = json.loads(cache.read_text())
    assert saved["bans"] == stored["bans"] and len(appended) >= 3 and not journal.exists()
    assert sorted(saved["problems"], key=repr) == sorted(stored["problems"] + appended, key=repr)


def test_every_key_still_finds_its_problem_and_revalidates(gemmsmith, release, cache, tmp_path):
    work = release / "workload.json"
    gemmsmith("tune", "--n", 8, "--k", 8, "--m", 1, *HOST, "-o", tmp_path / "own.json")
    threads = json.loads((tmp_path / "own.json").read_text())["problems"][0]["sm_count"]
    document = json.loads(cache.read_text())
    problems = [one for one in document["problems"] if one["device"] == "CPU" and one["key"].get("k") != 8]
    for problem in problems:
        problem["sm_count"] = threads
        for entry in problem["entries"]:
            entry["fingerprint"] = "of that release"
    moved = tmp_path / "moved.json"
    moved.write_text(json.dumps(document | {"problems": problems}))

    assert all("stale" in row["reason"] for row in gemmsmith.json("explain", work, *HOST, "--cache", moved))
    gemmsmith("tune", "--revalidate", *HOST, "-o", moved)
    assert {row["source"] for row in gemmsmith.json("explain", work, *HOST, "--cache", moved)} == {"cache"}
    assert [one["key"] for one in json.loads(moved.read_text())["problems"]] == [one["key"] for one in problems]


def test_pins_and_bans_still_hold(gemmsmith, cache):
    (row,) = gemmsmith.json("explain", "--device", "h100", "--cache", cache, "--m", 16, "--n", 4096, "--k", 4096)
    assert (row["chosen"], row["source"]) == ("generic", "cache")
    assert [one["tactic"] for one in row["candidates"] if "bans" in one["reason"]] == ["cublaslt_heuristic"]


def test_workloads_and_misses(gemmsmith, release):
    for path in (*release.glob("*workload.json"), release / "misses.json"):
        result = gemmsmith("shapes", path, "--json")
        assert is_within(json.loads(path.read_text())["problems"], json.loads(result.stdout)["problems"])
        assert result.stderr == ""


def test_configs(gemmsmith, release):
    configs = sorted((release / "configs").glob("*.json"))
    assert len(configs) >= 8
    for config in configs:
        assert {row["reason"] for row in gemmsmith.json("list", config)} == {""}, config


def test_a_registry_lists_and_built_in_kernels_stand_in_for_its_outdated_ones(gemmsmith, release):
    registry = release / "registry.bin"
    rows = gemmsmith.json("list", registry)
    assert {"gemm", "gemv", "grouped", "generic", "permute"} <= {row["kernel"] for row in rows}
    assert all(row["registers"] > 0 and row["hash"] and row["valid"] == (row["reason"] == "") for row in rows)

    work = ("explain", "--device", "h100", "--m", "1,4096", "--n", 4096, "--k", 4096, "--weights", "nvfp4", "--json")
    result = gemmsmith(*work, "--registry", registry)
    if all(row["valid"] for row in rows):
        assert result.stderr == ""
    else:
        (warning,) = result.stderr.splitlines()
        assert "registry.bin" in warning and "gemmsmith-gen" in warning
        assert [row["source"] for row in json.loads(result.stdout)] == ["model", "model"]
