"""The example engines, on the host and on a GPU."""

import re
import signal

import pytest
from safetensors_files import SCHEMES, small_llama, write_checkpoint


@pytest.fixture(params=["host", "cuda:0"])
def device(request):
    if request.param != "host":
        request.getfixturevalue("gpu")
    return request.param


def test_the_engine_decodes_from_its_tuned_workload(program, gemmsmith, root, tmp_path, device):
    cache = tmp_path / "tactics.json"
    engine = program("example_decode_engine")
    untuned = engine(cache, "host")
    assert "tactics.json" in untuned.stderr
    assert "Calls: 0 hits, 312 misses, 0 fallbacks" in untuned.stdout

    gemmsmith("tune", root / "configs" / "workloads" / "example_engine.json", "--device", device, "-o", cache)
    tuned = engine(cache, *(["host"] if device == "host" else []))
    assert tuned.stderr == ""
    assert f"Calls: {312 if device == 'host' else 26} hits, 0 misses, 0 fallbacks" in tuned.stdout

    # Another order of summation may turn a near tie, and with it the rest of a sequence.
    expected, decoded = (re.findall(r"Tokens:(.*)", run.stdout) for run in (untuned, tuned))
    assert [row.split()[:3] for row in decoded] == [row.split()[:3] for row in expected]
    assert len(set(" ".join(decoded).split())) > 30


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_engine_misses_nothing_in_a_tuned_checkpoint(program, gemmsmith, tmp_path, device, scheme):
    cache = tmp_path / "tactics.json"
    gemmsmith("tune", write_checkpoint(tmp_path, *small_llama(scheme)), "--m", 4, "--device", device, "-o", cache)
    served = program("example_decode_engine")(cache, *(["host"] if device == "host" else []), tmp_path)
    assert served.stderr == ""
    assert re.search(r"Calls: [1-9]\d* hits, 0 misses, 0 fallbacks", served.stdout)


def test_one_call_tunes_from_c_whatever_the_rank(program, gemmsmith, tmp_path, device):
    cache = tmp_path / "tactics.json"
    warm_up = program("example_warm_up")
    first = warm_up(cache, device, env={"RANK": "3", "LOCAL_RANK": "3", "WORLD_SIZE": "8"})
    assert re.fullmatch(r"untuned: \S+\ntuned: \S+\n", first.stdout)
    entries = gemmsmith.json("cache", "show", cache)
    assert [entry["problem"]["m"] for entry in entries] == [1, 8]

    assert warm_up(cache, device).stdout == f"tuned: {entries[1]['tactic']}\n" * 2
    assert gemmsmith.json("cache", "show", cache) == entries


@pytest.mark.parametrize("on_child", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_failed_warm_up_is_an_error_even_if_children_are_ignored(program, tmp_path, on_child):
    cache = tmp_path / "tactics.json"
    cache.write_text("damaged")
    warm_up = program("example_warm_up")
    result = warm_up(cache, "host", status=1, preexec_fn=lambda: signal.signal(signal.SIGCHLD, on_child))
    assert "not valid JSON" in result.stderr.splitlines()[-1]
    assert cache.read_text() == "damaged"
