"""The tactic cache and its report, through the command line and on the host backend."""

import json
import os
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

SAMPLE = Path(__file__).parent / "samples" / "made_up_cache.json"
LAYER = ("--device", "host", "--n", 48, "--k", 64)


class HostCache:
    """A cache in which LAYER is tuned for M up to 16."""

    def __init__(self, gemmsmith, path):
        self.gemmsmith, self.path = gemmsmith, path
        self.tune()

    def tune(self, *flags, status=0):
        return self.gemmsmith("tune", *LAYER, "--m", "1,16", "-o", self.path, *flags, status=status)

    def __call__(self, command, *flags, status=0):
        return self.gemmsmith("cache", command, self.path, *flags, status=status)

    def edit(self, change):
        document = json.loads(self.path.read_text())
        change(document)
        self.path.write_text(json.dumps(document))

    def statuses(self):
        return [row["status"] for row in self.gemmsmith.json("cache", "show", self.path, "--device", "host")]

    def serves(self, m):
        (row,) = self.gemmsmith.json("explain", *LAYER, "--m", m, "--cache", self.path)
        return row["chosen"] if row["source"] == "cache" else None


@pytest.fixture
def cache(gemmsmith, tmp_path):
    return HostCache(gemmsmith, tmp_path / "tactics.json")


def test_a_bucket_ends_where_it_was_tuned(cache):
    assert cache.statuses() == ["current", "current"]
    assert cache.serves(2) == cache.serves(16) is not None
    assert cache.serves(17) is None


@pytest.mark.parametrize("change", [{"device": "Another GPU"}, {"sm_count": 999}])
def test_foreign_entries_are_reported_kept_and_never_used(cache, change):
    cache.edit(lambda document: document["problems"][0].update(change))
    assert cache.serves(1) is None
    assert "foreign" in cache.tune().stderr.lower()
    assert sorted(cache.statuses()) == ["current", "current", "foreign", "foreign"]


@pytest.mark.parametrize("change", [{"fingerprint": "older"}, {"tactic": "since_removed"}])
def test_a_stale_entry_costs_only_its_own_bucket(cache, change):
    cache.edit(lambda document: document["problems"][0]["entries"][1].update(change))
    assert cache.statuses() == ["current", "stale"]
    assert cache.serves(1) is not None and cache.serves(16) is None
    cache.tune()
    assert cache.statuses() == ["current", "current"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "not valid JSON"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "upgrade"),
        (lambda text: text.replace('"m_min": 2', '"m_min": 20'), 'entries[1]: "m_min" is 20'),
        (lambda text: text.replace('"m_max": 1,', '"m_max": 1, "m_max": 2,'), "twice"),
        (lambda text: '{"problems": []}', "not a tactic cache"),
        (lambda text: "\0" * len(text), "zero"),
    ],
)
def test_a_damaged_cache_is_named_never_overwritten_and_does_not_stop_serving(cache, gemmsmith, damage, cause):
    damaged = damage(cache.path.read_text())
    cache.path.write_text(damaged)
    merge = gemmsmith("cache", "merge", SAMPLE, "-o", cache.path, status=2)
    for result in (cache("show", status=2), cache.tune(status=2), cache("ban", "--tactic", "x", status=2), merge):
        assert "tactics.json" in result.stderr and cause in result.stderr
    assert cache.path.read_text() == damaged
    assert cause in gemmsmith("explain", *LAYER, "--m", 1, "--cache", cache.path).stderr


def test_members_of_a_later_release_are_written_back(cache):
    def extend(document):
        for part in (document, document["problems"][0], document["problems"][0]["entries"][0]):
            part["later"] = {"list": [1, None]}

    cache.edit(extend)
    cache.tune("--m", 32)
    assert cache.path.read_text().count('"later": {"list": [1, null]}') == 3


@pytest.mark.parametrize("time", ["2026-03-01 12:00:00Z", "2026-03-01T12:00:00+00:00", "2026-03-01T17:30:00+05:30"])
def test_a_time_that_another_tool_rewrote_is_the_same_time(cache, time):
    cache.edit(lambda document: document["problems"][0]["entries"][0].update(tuned_at=time))
    cache("ban", "--tactic", "generic")
    assert '"tuned_at": "2026-03-01T12:00:00Z"' in cache.path.read_text()


def test_tuning_removes_what_a_killed_writer_left_and_nothing_else(cache, tmp_path):
    left = tmp_path / "tactics.json.4711-0badcafe.tmp"
    others = [tmp_path / name for name in ("tactics.json.tmp", "tactics.json2.4711-0badcafe.tmp", "tactics.json.old")]
    for path in (left, *others):
        path.write_text("{")
    cache.tune()
    assert not left.exists() and all(path.exists() for path in others)


def test_merging_keeps_the_newer_entry_in_any_order_and_twice(cache, gemmsmith, tmp_path):
    newer = tmp_path / "newer.json"
    document = json.loads(cache.path.read_text())
    document["problems"][0]["entries"] = [{"m_min": 1, "m_max": 1, "tactic": "new", "tuned_at": "2999-01-01T00:00:00Z"}]
    newer.write_text(json.dumps(document))
    rows = gemmsmith.json("cache", "merge", newer, cache.path, SAMPLE, "-o", tmp_path / "a")
    gemmsmith("cache", "merge", SAMPLE, cache.path, newer, newer, "-o", tmp_path / "b")
    assert [row["tactic"] for row in rows] == ["new", cache.serves(16), "third", "first", "second"]
    assert (tmp_path / "a").read_text() == (tmp_path / "b").read_text()
    assert "absent" in gemmsmith("cache", "merge", newer, tmp_path / "absent", "-o", tmp_path / "c", status=2).stderr
    assert not (tmp_path / "c").exists()


def test_pins_and_bans_overrule_the_winner_until_they_are_lifted(cache, gemmsmith):
    winner = cache.serves(16)
    (row,) = gemmsmith.json("explain", *LAYER, "--m", 16)
    other = next(candidate["tactic"] for candidate in row["candidates"] if candidate["tactic"] != winner)
    cache("pin", *LAYER, "--tactic", other, "--m-min", 9)
    assert (cache.serves(8), cache.serves(9), cache.serves(1000)) == (winner, other, other)
    assert cache.statuses()[1] == "overruled" and "pinned" in cache("show").stdout
    cache("unpin")
    for work in ((), LAYER):
        cache("ban", *work, "--tactic", winner, "--m-min", 9)
        assert (cache.serves(8), cache.serves(9), cache.statuses()[1]) == (winner, None, "banned")
        assert "banned" in cache("pin", *LAYER, "--tactic", winner, status=2).stderr
        cache("unban", *work, "--tactic", winner)
        assert cache.serves(9) == winner
    assert "no such ban" in cache("unban", status=2).stderr


def test_a_ban_takes_no_pattern_and_warns_of_a_new_cache(cache, gemmsmith, tmp_path):
    assert "names one tactic" in cache("ban", "--tactic", "host_*", status=2).stderr
    assert "starts one" not in cache("ban", "--tactic", "generic").stderr
    assert "starts one" in gemmsmith("cache", "ban", tmp_path / "mistyped.json", "--tactic", "generic").stderr


def test_an_emptied_cache_does_not_cost_its_journal(cache):
    journal = cache.path.with_suffix(".json.journal")
    journal.write_text(cache.path.read_text().replace("\n", " ") + "\n")
    cache.path.write_text("")
    assert "holds results" in cache.tune(status=2).stderr and journal.exists()
    cache.path.unlink()
    assert "2 tuned" in cache.tune().stdout


def test_a_pin_that_could_not_serve_is_refused(cache, gemmsmith):
    before = cache.path.read_text()
    assert "hots_t8" in cache("pin", *LAYER, "--tactic", "hots_t8", status=2).stderr
    layer = ("--device", "h100", "--n", 512, "--k", 512)
    (row,) = gemmsmith.json("explain", *layer, "--m", 1)
    gemv = next(one["tactic"] for one in row["candidates"] if one["accepted"] and one["tactic"].startswith("gemv"))
    assert "M=8192" in cache("pin", *layer, "--tactic", gemv, status=2).stderr
    assert cache.path.read_text() == before
    cache("pin", *layer, "--tactic", gemv, "--m-max", 1)


def cost_of(program, *args):
    """CPU seconds and peak memory, which other load on the machine barely moves."""
    process = subprocess.Popen([program.path, *map(str, args)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss


def test_ten_times_the_problems_cost_about_ten_times_as_much(gemmsmith, tmp_path):
    sample = json.loads(SAMPLE.read_text())
    problem = sample["problems"][0]
    costs = []
    for count in (200, 2000):
        widths = range(count, 0, -1)
        cache, workload = tmp_path / "cache.json", tmp_path / "workload.json"
        cache.write_text(json.dumps(sample | {"problems": [problem | {"key": {"n": n}} for n in widths]}))
        workload.write_text(json.dumps([{"m": 1, "n": n, "k": 8} for n in widths]))
        commands = (("cache", "merge", cache, "-o", tmp_path / f"{count}.json"), ("shapes", workload))
        costs.append([cost for command in commands for cost in cost_of(gemmsmith, *command)])
    assert max(large / small for small, large in zip(*costs, strict=True)) < 30


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_has_the_figures_of_the_cache(gemmsmith, tmp_path):
    gemmsmith("report", SAMPLE, "-o", tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    step_time, gain = "1.40 ms", "1.25\N{MULTIPLICATION SIGN}"  # 32 * 40 + 120 us, and 50 / 40
    assert {"Sample-8B", step_time, gain, "second", "too many blocks", "out[0,5] is 0"} <= set(page.texts)
    assert "polyline" in page.tags and not {"src", "href"} & page.attributes


def test_a_report_replaces_a_page_but_never_a_cache(gemmsmith, cache, tmp_path):
    saved = cache.path.read_text()
    for source in (SAMPLE, cache.path):
        gemmsmith("report", source, "-o", tmp_path / "report.html")
        assert "would overwrite" in gemmsmith("report", source, "-o", cache.path, status=2).stderr
    assert cache.path.read_text() == saved
    for output in (tmp_path, tmp_path / "absent" / "report.html"):
        assert "a folder that exists" in gemmsmith("report", SAMPLE, "-o", output, status=2).stderr


def test_names_in_the_report_stay_text(gemmsmith, tmp_path):
    markup = '"><marquee onstart=x>&amp;'

    def marked(part, key=""):
        if isinstance(part, dict):
            return {name: marked(value, name) for name, value in part.items()}
        if isinstance(part, list):
            return [marked(value) for value in part]
        return part + markup if isinstance(part, str) and key not in ("format", "tuned_at") else part

    path = tmp_path / f"{markup}.json"
    path.write_text(json.dumps(marked(json.loads(SAMPLE.read_text()))))
    gemmsmith("report", path, "-o", tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert "marquee" not in page.tags and "onstart" not in page.attributes
    assert f"lm_head{markup}" in page.texts
