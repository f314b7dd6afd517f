"""tune, check, bench and explain on the host backend."""

import csv
import json
import os
import pty
import shutil
import signal
import subprocess
import time

import pytest

HOST = ("--device", "host")
SHAPE = ("--n", 64, "--k", 96, *HOST)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "tactics.json"


@pytest.fixture
def tune(gemmsmith, cache):
    return lambda *flags, **options: gemmsmith.json("tune", "-o", cache, *flags, **options)


@pytest.fixture
def workload(tmp_path):
    def write(count, m=(1, 8)):
        path = tmp_path / "work.json"
        path.write_text(json.dumps({"problems": [{"m": m, "n": 32 + 8 * i, "k": 64} for i in range(count)]}))
        return path

    return write


def column(rows, name):
    return [row[name] for row in rows]


def tuned_cases(rows):
    return sorted((row["problem"]["n"], row["problem"]["m"]) for row in rows)


def test_what_is_tuned_is_what_is_explained_and_timed(gemmsmith, tune, cache):
    tuned = tune(*SHAPE, "--m", "1,16,32")
    assert [(row["m_min"], row["m_max"]) for row in tuned] == [(1, 1), (2, 16), (17, 32)]
    assert all(row["device"] == "CPU" and row["time_us"] > 0 and row["timed"] > 1 for row in tuned)
    assert column(gemmsmith.json("cache", "show", cache), "tactic") == column(tuned, "tactic")

    explained = gemmsmith.json("explain", *SHAPE, "--m", "1,5,17,33", "--cache", cache)
    assert column(explained, "source") == ["cache", "cache", "cache", "model"]
    assert column(explained, "chosen")[:3] == column(tuned, "tactic")
    timed = gemmsmith.json("bench", *SHAPE, "--m", "1,5,17,33", "--cache", cache)
    assert column(timed, "tactic") == column(explained, "chosen")
    assert all(row["isolated_us"] > 0 and row["floor_us"] > 0 and row["cublaslt_us"] is None for row in timed)


@pytest.mark.parametrize(
    "problem",
    [
        {"op": "gemm", "n": 64, "k": 96, "weights": "nvfp4", "nonlinearity": "swiglu"},
        {"op": "moe", "experts": 4, "top_k": 2, "hidden": 64, "intermediate": 64},
        {"op": "permute", "features": 9, "width": 4},
        {"op": "quantize", "k": 128},
    ],
    ids=lambda problem: problem["op"],
)
def test_every_operation_is_tuned_alike(gemmsmith, tune, cache, tmp_path, problem):
    work = tmp_path / "work.json"
    work.write_text(json.dumps({"problems": [{**problem, "m": [1, 8]}]}))
    winners = column(tune(work, *HOST), "tactic")
    timed = gemmsmith.json("bench", work, *HOST, "--cache", cache)
    assert [(row["tactic"], row["source"]) for row in timed] == [(winner, "cache") for winner in winners]
    assert column(tune(work, *HOST), "status") == ["kept", "kept"]
    assert column(tune("--revalidate", *HOST), "status") == ["kept", "kept"]


def test_a_rerun_does_only_what_is_missing(tune, cache):
    tune(*SHAPE, "--m", "1,16")
    saved = cache.read_bytes()
    assert column(tune(*SHAPE, "--m", "1,16"), "status") == ["kept", "kept"]
    assert cache.read_bytes() == saved
    assert column(tune(*SHAPE, "--m", "1,16,32"), "status") == ["kept", "kept", "tuned"]
    assert column(tune(*SHAPE, "--m", "1,16", "--retune"), "status") == ["tuned", "tuned"]


def test_a_lesser_search_does_not_stand_in_for_a_fuller_one(tune):
    def status(*flags):
        return tune(*SHAPE, "--m", 4, *flags)[0]["status"]

    assert status("--tactic", "*_t32_*") == "tuned"
    assert [status("--effort", effort) for effort in ("quick", "normal", "quick", "exhaustive", "normal")] == [
        "tuned",
        "tuned",
        "kept",
        "tuned",
        "kept",
    ]


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_an_ended_tuning_keeps_what_it_finished(gemmsmith, tune, cache, workload, how, status):
    work = workload(24)
    command = [gemmsmith.path, "tune", work, *HOST, "-o", cache]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not (cache.exists() and cache.read_text().count('"tactic"') >= 4):
            time.sleep(0.005)
        process.send_signal(how)
        process.communicate(timeout=20)  # a worker that lived on would hold the pipe open
    assert process.returncode == status

    saved = tuned_cases(gemmsmith.json("cache", "show", cache))
    assert 4 <= len(saved) < 48
    rerun = tune(work, *HOST)
    assert tuned_cases(row for row in rerun if row["status"] == "kept") == saved
    assert len(gemmsmith.json("cache", "show", cache)) == 48


def test_each_run_under_a_budget_gets_further(tune, workload):
    work = workload(2)
    for done in range(4):
        statuses = column(tune(work, *HOST, "--budget", 0.001), "status")
        assert statuses == ["kept"] * done + ["tuned"] + ["out of time"] * (3 - done)


def test_under_a_budget_every_problem_gets_its_small_m_first(tune, workload):
    work = workload(2, m=(1, 64, 1024))
    order = []
    for _ in range(6):
        rows = tune(work, *HOST, "--budget", 0.001)
        assert [row["m_max"] for row in rows] == [1, 64, 1024] * 2
        order += tuned_cases(row for row in rows if row["status"] == "tuned")
    assert order == [(n, m) for m in (1, 64, 1024) for n in (32, 40)]


def test_an_untuned_epilogue_starts_from_the_tuned_winner(gemmsmith, tune, cache):
    def explain(m, *flags):
        return gemmsmith.json("explain", *SHAPE, "--m", m, "--cache", cache, *flags)[0]

    gemmsmith("cache", "ban", cache, "--tactic", "none")
    untuned = explain(7)
    winner = [one["tactic"] for one in untuned["candidates"] if one["accepted"]][-1]
    tune(*SHAPE, "--m", 7, "--tactic", winner)
    for epilogue in (("--bias", "channel"), ("--nonlinearity", "swiglu"), ("--output-format", "fp32")):
        borrowed = explain(7, *epilogue)
        assert (borrowed["chosen"], borrowed["source"]) == (winner, "model") and "epilogue" in borrowed["reason"]
        assert explain(8, *epilogue)["chosen"] != winner
    for another_product in (("--weights", "fp16"), ("--batch", 2), ("--batch-invariant",)):
        assert explain(7, *another_product)["reason"] == ""
    gemmsmith("cache", "ban", cache, *SHAPE, "--bias", "channel", "--tactic", winner)
    assert explain(7, "--bias", "channel")["chosen"] == untuned["chosen"]

    trials = cache.with_name("trials.csv")
    tune(*SHAPE, "--m", 7, "--bias", "element", "--trials", trials)
    assert next(csv.DictReader(trials.read_text().splitlines()))["tactic"] == winner


def test_a_problem_that_is_listed_both_ways_is_timed_with_constant_weights(tune, cache, tmp_path):
    work = tmp_path / "work.json"
    work.write_text(json.dumps([{"m": 1, "n": 8, "k": 8, "constant_weights": flag} for flag in (False, True)]))
    assert column(tune(work, *HOST), "status") == ["tuned", "kept"]
    assert json.loads(cache.read_text())["problems"][0]["problem"]["constant_weights"]


def test_revalidation_renews_stale_winners_and_searches_only_where_one_is_gone(gemmsmith, tune, cache, tmp_path):
    winners = column(tune(*SHAPE, "--m", "1,8,16"), "tactic")
    document = json.loads(cache.read_text())
    _, changed, gone = document["problems"][0]["entries"]
    changed["fingerprint"] = "another build"
    gone["tactic"] = "host_removed"
    cache.write_text(json.dumps(document))

    def sources():
        return column(gemmsmith.json("explain", *SHAPE, "--m", "1,8,16", "--cache", cache), "source")

    assert sources() == ["cache", "model", "model"]
    trials = tmp_path / "trials.csv"
    assert column(gemmsmith.json("cache", "show", cache, *HOST), "status") == ["current", "stale", "stale"]
    tune("--n", 8, "--k", 8, "--m", 1, *HOST)
    assert "host_removed" in cache.read_text()
    gemmsmith("cache", "ban", cache, "--tactic", winners[2], "--m-min", 9, "--m-max", 9)
    renewed = tune("--revalidate", *HOST, "--trials", trials)
    assert column(renewed, "status") == ["kept", "kept", "revalidated", "tuned"]
    assert (renewed[3]["m_min"], renewed[3]["m_max"]) == (9, 16) and renewed[3]["tactic"] != winners[2]
    timed = list(csv.DictReader(trials.read_text().splitlines()))
    assert [row["tactic"] for row in timed if row["m"] == "8"] == [winners[1]] and len(timed) > 2
    assert sources() == ["cache"] * 3 and "host_removed" not in cache.read_text()


def test_tuning_obeys_pins_and_bans(gemmsmith, tune, cache):
    winner = tune(*SHAPE, "--m", 8)[0]["tactic"]
    gemmsmith("cache", "ban", cache, "--tactic", winner)
    (second,) = tune(*SHAPE, "--m", 8)
    assert second["status"] == "tuned" and second["tactic"] != winner
    assert column(second["rejections"], "cause") == ["banned in the cache"]

    others = set(column(gemmsmith.json("check", *SHAPE, "--m", 8), "tactic")) - {winner, second["tactic"]}
    pin = others.pop()
    gemmsmith("cache", "pin", cache, *SHAPE, "--tactic", pin)
    (pinned,) = tune(*SHAPE, "--m", 8)
    assert (pinned["status"], pinned["tactic"], pinned["timed"]) == ("pinned", pin, 1)
    gemmsmith("cache", "unpin", cache)
    shown = gemmsmith.json("cache", "show", cache, *HOST)
    assert {row["tactic"]: row["status"] for row in shown} == {pin: "unpinned", second["tactic"]: "current"}
    assert gemmsmith.json("explain", *SHAPE, "--m", 8, "--cache", cache)[0]["chosen"] == second["tactic"]
    assert tune(*SHAPE, "--m", 8)[0]["status"] == "kept"


def test_a_pin_inside_a_bucket_is_verified(gemmsmith, tune, cache):
    winner = tune(*SHAPE, "--m", 16)[0]["tactic"]
    pin = min(set(column(gemmsmith.json("check", *SHAPE, "--m", 8), "tactic")) - {winner})
    gemmsmith("cache", "pin", cache, *SHAPE, "--tactic", pin, "--m-min", 4, "--m-max", 10)
    parts = [(row["m_min"], row["m_max"], row["status"]) for row in tune(*SHAPE, "--m", 16)]
    assert parts == [(1, 3, "tuned"), (4, 10, "pinned"), (1, 16, "kept")]
    assert column(tune(*SHAPE, "--m", 16), "status") == ["kept"] * 3


def test_a_filter_that_displaces_a_winner_says_so(gemmsmith, tune, cache):
    winner = tune(*SHAPE, "--m", 8)[0]["tactic"]
    other = min(set(column(gemmsmith.json("check", *SHAPE, "--m", 8), "tactic")) - {winner})
    message = gemmsmith("tune", *SHAPE, "--m", 8, "-o", cache, "--tactic", other).stderr
    assert f"the cached winner {winner} cannot compete" in message


def test_of_the_fields_outside_the_key_only_routing_asks_for_a_new_search(tune, cache):
    def status(*flags):
        layer = ("--op", "moe", "--m", 4, "--experts", 4, "--top-k", 2, "--hidden", 32, "--intermediate", 32)
        return tune(*layer, *HOST, *flags)[0]["status"]

    assert [status(), status("--constant-weights"), status("--router", "softmax")] == ["tuned", "kept", "kept"]
    assert [status("--routing", "skewed"), status("--only-missing")] == ["tuned", "kept"]
    assert '"search": "routing=skewed"' in cache.read_text()
    assert status() == "tuned"


def test_trials_are_appended_and_spoil_no_other_file(gemmsmith, tune, cache, tmp_path):
    trials = tmp_path / "trials.csv"
    name = 'gate, "up"'
    tuned = [tune(*SHAPE, "--name", name, "--m", m, "--trials", trials)[0] for m in (1, 8)]
    rows = list(csv.DictReader(trials.read_text().splitlines()))
    assert len(rows) == sum(column(tuned, "timed"))
    assert [row["tactic"] for row in rows if row["stage"] == "record"] == column(tuned, "tactic")
    assert all(row["name"] == name and float(row["time_us"]) > 0 and float(row["estimate_us"]) > 0 for row in rows)

    saved = cache.read_bytes()
    assert "other than trials" in gemmsmith("tune", *SHAPE, "--m", 2, "-o", cache, "--trials", cache, status=2).stderr
    assert cache.read_bytes() == saved


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *[(name, "'" + name) for name in ("=1+1", "+1", "-1+1", "@SUM(1)", " =1", '"=1"', '=A("x",1)')],
        ("\t=1", "'\t'=1"),
        ("a;=1\n+2", "a;'=1\n'+2"),
        ("layers.0-3 n=4", "layers.0-3 n=4"),
    ],
)
def test_no_name_reaches_the_trials_as_a_formula(tune, tmp_path, name, cell):
    work, trials = tmp_path / "work.json", tmp_path / "trials.csv"
    work.write_text(json.dumps({"problems": [{"name": name, "m": [1], "n": 8, "k": 8}]}))
    tune(work, *HOST, "--trials", trials)
    with trials.open(newline="") as file:
        assert set(column(csv.DictReader(file), "name")) == {cell}


def test_no_name_can_drive_the_terminal(gemmsmith, cache, tmp_path):
    work = tmp_path / "work.json"
    problems = [{"name": "a\033[2J\u009b2J\u00e9", "m": [1], "n": n, "k": 8} for n in (8, 16)]
    work.write_text(json.dumps({"problems": problems}))
    commands = [("tune", work, "-o", cache), ("bench", work), ("check", work, "--all"), ("cache", "show", cache)]
    for command in (*commands, ("explain", work), ("explain", work, "--all")):
        result = gemmsmith(*command, *HOST)
        assert "a\\x1b[2J\\x9b2J\u00e9" in result.stdout
        assert not {"\033", "\u009b"} & set(result.stdout + result.stderr)


def test_many_problems_are_explained_in_a_line_each(gemmsmith, tmp_path):
    work = tmp_path / "work.json"
    layers = [{"name": name, "m": [1, 16, 4096], "n": 4096, "k": k} for name, k in (("even", 4096), ("odd", 4095))]
    work.write_text(json.dumps({"problems": layers}))
    limits = ("--limit", "workspace_bytes=0", "--limit", "grid_x=2000")
    lines = gemmsmith("explain", work, "--device", "h100", *limits).stdout.splitlines()
    even, odd, reason = [line for line in lines if line.startswith(("even", "odd"))]
    assert len(lines) < 10 and "1-4096" in even and "fallback" not in even
    assert "fallback" in odd and "bytes of workspace" in reason
    assert gemmsmith("explain", work, "--device", "h100", "--verbose").stdout.count("chosen:") == 6


def test_a_rejection_is_counted_once_over_all_problems(gemmsmith, tune, cache, workload):
    work = workload(3, m=[8])
    gemmsmith("cache", "ban", cache, "--tactic", gemmsmith.json("explain", work, *HOST)[0]["chosen"])
    summary = gemmsmith("tune", work, *HOST, "-o", cache).stdout
    assert [line.split()[0] for line in summary.splitlines() if "banned" in line] == ["3"]
    assert gemmsmith("tune", work, *HOST, "-o", cache, "--verbose").stdout.count("banned") == 3


@pytest.mark.parametrize("command", ["tune", "check", "bench", "explain", "shapes"])
def test_help_leaves_the_fields_to_the_full_help(gemmsmith, command):
    brief = gemmsmith(command, "--help").stdout
    assert len(brief.splitlines()) <= 45 and "--help-all" in brief and "--top-k" not in brief
    assert "--top-k" in gemmsmith(command, "--help-all").stdout


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(gemmsmith, cache):
    flags = [*map(str, SHAPE), "--m", "1,8", "-o", cache, "--retune", "--verbose"]
    plain = gemmsmith("tune", *flags).stderr
    assert "2/2, 0:00 left" in plain and "verifying" in plain and "\033" not in plain
    screen, terminal = pty.openpty()
    subprocess.run([gemmsmith.path, "tune", *flags], stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert "[############------------] 1/2" in os.read(screen, 4096).decode()
    os.close(screen)
    os.close(terminal)


def test_layers_of_one_shape_are_tuned_and_counted_once(gemmsmith, cache, tmp_path):
    work = tmp_path / "work.json"
    work.write_text(json.dumps({"problems": [{"name": name, "m": [1, 8], "n": 32, "k": 64} for name in "ab"]}))
    result = gemmsmith("tune", work, *HOST, "-o", cache)
    assert "2 tuned, 2 already tuned" in result.stdout and "2/2, 0:00 left" in result.stderr


def test_check_verifies_every_tactic_or_a_sample(gemmsmith, workload):
    work = workload(3)
    every = gemmsmith.json("check", work, *HOST)
    candidates = sum(len(row["candidates"]) for row in gemmsmith.json("explain", work, *HOST))
    assert len(every) == candidates and all(column(every, "passed"))
    assert gemmsmith.json("check", work, *HOST, "--jobs", 4) == every
    assert len(gemmsmith.json("check", work, *HOST, "--sample", 1)) == 6


def test_bench_times_every_match_of_a_pattern(gemmsmith):
    rows = gemmsmith.json("bench", *SHAPE, "--m", 4, "--tactic", "host_*", "--no-isolated")
    assert len(set(column(rows, "tactic"))) == len(rows) > 1
    assert all(row["time_us"] > 0 and row["isolated_us"] is None for row in rows)


def test_explain_gives_both_numbers_for_a_grid_that_is_too_tall(gemmsmith, gemmsmith_gen, tmp_path):
    config, registry = tmp_path / "gemv.json", tmp_path / "gemv.registry"
    gemv = {"kernel": "gemv", "weights": "nvfp4", "layout": "packed", "tileM": 4, "tileN": 2}
    config.write_text(json.dumps({"configs": [gemv | {"gridOrder": ["n_on_x", "n_on_y"]}]}))
    gemmsmith_gen(config, "-o", registry)

    def two_column_tiles(n):
        flags = ("--m", 1, "--n", n, "--k", 2048, "--weights", "nvfp4", "--tactic", "gemv_*", "--registry", registry)
        return {
            row["tactic"][-1]: row for row in gemmsmith.json("explain", *flags, "--device", "h100")[0]["candidates"]
        }

    on = two_column_tiles(248320)
    assert not on["y"]["accepted"] and "124160" in on["y"]["reason"] and "65535" in on["y"]["reason"]
    assert on["x"]["accepted"] and on["x"]["launches"][0]["grid"] == [124160, 1, 1]
    assert two_column_tiles(131070)["y"]["accepted"]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (("--effort", "hard", *HOST), 2, "quick, normal or exhaustive"),
        (("--budget", "soon", *HOST), 2, "--budget"),
        (("--shard", "2/2", *HOST), 2, "from 0 to N-1"),
        (("--retune", "--revalidate", *HOST), 2, "give one of them"),
        (("--limit", "grid_w=1", *HOST), 2, "grid_w"),
        (("--device", "h100"), 2, "h100"),
        (("--tactic", "nothing*", *HOST), 1, "no accepted tactic matches"),
        (("--backend", "registry", *HOST), 1, "nothing can run"),
    ],
)
def test_a_tuning_that_cannot_be_done_says_why(gemmsmith, cache, flags, status, words):
    assert words in gemmsmith("tune", "--m", 1, "--n", 64, "--k", 96, "-o", cache, *flags, status=status).stderr


@pytest.mark.parametrize(
    "launcher",
    [
        lambda rank: {"RANK": rank, "WORLD_SIZE": "3", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"},
        lambda rank: {"SLURM_PROCID": rank, "SLURM_STEP_NUM_TASKS": "3", "SLURM_JOB_ID": "7"},
        lambda rank: {"PMI_RANK": rank, "PMI_SIZE": "3"},
    ],
    ids=["torchrun", "srun", "mpich"],
)
def test_shards_part_the_work_and_merge(gemmsmith, workload, tmp_path, cache, launcher):
    work = workload(5)
    files = [tmp_path / f"part{rank}.json" for rank in range(3)]
    parts = [gemmsmith.json("tune", work, *HOST, "-o", files[rank], env=launcher(str(rank))) for rank in range(3)]
    assert sorted(map(len, parts)) == [2, 4, 4]
    gemmsmith("cache", "merge", *files, "-o", cache)
    assert column(gemmsmith.json("explain", work, *HOST, "--cache", cache), "source") == ["cache"] * 10
    by_flag = gemmsmith.json("tune", work, *HOST, "-o", cache, "--shard", "1/3", env=launcher("0"))
    assert tuned_cases(by_flag) == tuned_cases(parts[1])


def test_a_batch_script_outside_srun_tunes_everything(tune, workload):
    assert len(tune(workload(2), *HOST, env={"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"})) == 4


@pytest.mark.skipif(shutil.which("mpirun") is None, reason="no mpirun")
def test_ranks_under_mpirun_share_one_cache(gemmsmith, workload, cache):
    work = workload(7)
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    allowed |= {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    command = ["mpirun", "-n", "3", gemmsmith.path, "tune", work, *HOST, "-o", cache]
    result = subprocess.run(command, env=os.environ | allowed, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 0, result.stderr
    assert all(f"Shard {rank}/3" in result.stderr for rank in range(3))
    assert "already tuned" not in result.stdout
    assert column(gemmsmith.json("explain", work, *HOST, "--cache", cache), "source") == ["cache"] * 14
