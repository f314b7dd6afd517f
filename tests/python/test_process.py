"""What a whole process sees: its exit, its threads, its signals and its standard error."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import pytest

PRELUDE = {
    "numpy": """
        import numpy, gemmsmith
        def configure(**options):
            global runner, op
            runner = gemmsmith.Runner("host", **options)
            op = runner.prepare(gemmsmith.Gemm(n=256, k=64, max_m=64, weights="fp16"))
        def run():
            op.run(numpy.ones((64, 64), "float16"), numpy.ones((256, 64), "float16"))
        """,
    "torch": """
        import torch, gemmsmith.torch as gs
        layer = gs.Linear(torch.nn.Linear(64, 256, dtype=torch.float16))
        configure = gs.configure
        def run():
            layer(torch.ones(64, 64, dtype=torch.float16))
        """,
}


@pytest.fixture(params=PRELUDE)
def python(request, tmp_path):
    """Runs a script that has `configure` and `run`, and returns the ended process."""
    pytest.importorskip(request.param)

    def run(script):
        command = [sys.executable, "-c", textwrap.dedent(PRELUDE[request.param]) + textwrap.dedent(script)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True, timeout=120)

    return run


def test_misses_are_written_by_the_next_configure_and_at_exit(python, tmp_path):
    python("""
        import os
        configure(misses="first.json")
        run()
        configure(misses="second.json")
        assert os.path.exists("first.json")
        os.chdir("/")
        run()
    """)
    for name in ("first.json", "second.json"):
        (problem,) = json.loads((tmp_path / name).read_text())["problems"]
        assert (problem["n"], problem["k"], problem["m"]) == (256, 64, [64])


def test_configuring_again_leaks_neither_threads_nor_operations(python):
    python("""
        import gc, os, gemmsmith
        gc.disable()
        def held():
            return len(os.listdir("/proc/self/task")), sum(type(each) is gemmsmith.GemmOp for each in gc.get_objects())
        for count in range(200):
            configure()
            run()
            if count == 0:
                before = held()
        assert held() == before, (held(), before)
    """)


def test_a_warning_reaches_standard_error_once_unless_logging_says_otherwise(python):
    ended = python("""
        import logging
        configure(cache="mistyped.json")
        run()
        run()
        logging.getLogger("gemmsmith").setLevel(logging.ERROR)
        configure(cache="silenced.json")
        run()
    """)
    assert ended.stderr.count("mistyped.json") == 1 and "silenced.json" not in ended.stderr


def test_ctrl_c_stops_tuning_and_its_program(tmp_path):
    script = """if True:
        import gemmsmith, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it as ignored
        runner = gemmsmith.Runner("host", cache="tactics.json")
        op = runner.prepare(gemmsmith.Gemm(n=4096, k=4096, max_m=8192))
        try:
            runner.tune()
        except KeyboardInterrupt:
            print("stopped", op.choice(1).backend)
    """
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            tuner = child_of(process)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[0] == "stopped host\n"
        finally:
            process.kill()
    with pytest.raises(ProcessLookupError):
        os.kill(tuner, 0)


def child_of(process):
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):  # it has ended
                name, _, rest = stat.read_text().rpartition(")")
                if name.endswith("(gemmsmith") and int(rest.split()[1]) == process.pid:
                    return int(stat.parent.name)
        time.sleep(0.05)
    raise AssertionError("the tuner did not start")
