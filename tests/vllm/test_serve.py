"""The manual's `vllm serve`, where the plugin tunes and runs in a worker two processes away from the command."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import torch
from models import reference_logits

PROMPT = list(range(3, 19))
STEPS = 8
START_SECONDS = 300


def is_up(client):
    with suppress(httpx.ConnectError):
        return client.get("/health").is_success
    return False


@contextmanager
def serving(folder, options, log):
    socket = log.with_name("socket")
    command = [
        *(sys.executable, Path(__file__).with_name("cpu_server.py"), "serve", folder, "--uds", socket),
        *("--worker-cls", "cpu_server.Worker", "--additional-config", json.dumps({"gemmsmith": options})),
        *("--compilation-config", json.dumps({"mode": 0, "custom_ops": ["none"]})),
        *("--distributed-executor-backend", "mp", "--max-model-len", "32", "--max-num-batched-tokens", "32"),
        *("--max-num-seqs", "4", "--skip-tokenizer-init", "--enforce-eager", "--no-async-scheduling"),
    ]
    # Forked processes need not import vLLM again.
    environment = os.environ | {"VLLM_WORKER_MULTIPROC_METHOD": "fork"}
    with log.open("w") as file:
        server = subprocess.Popen(command, env=environment, stdout=file, stderr=file, start_new_session=True)
    try:
        transport = httpx.HTTPTransport(uds=str(socket))
        with httpx.Client(transport=transport, base_url="http://localhost", timeout=START_SECONDS) as client:
            deadline = time.monotonic() + START_SECONDS
            while not is_up(client):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
                time.sleep(0.2)
            yield client
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_a_server_tunes_itself_and_answers_with_the_checkpoints_tokens(checkpoint, user_cache, tmp_path):
    folder, log = checkpoint("llama", "ct_int4"), tmp_path / "server.log"
    request = {"prompt": PROMPT, "max_tokens": STEPS, "ignore_eos": True, "return_token_ids": True}
    with serving(folder, {"force": True, "strict": True, "leave": ["lm_head"]}, log) as client:
        answer = client.post("/v1/completions", json=request)
    assert answer.is_success, log.read_text()[-3000:]
    assert "took 4 of 5 layers" in log.read_text()
    assert f" s into {user_cache}" in log.read_text() and user_cache.exists()

    tokens = answer.json()["choices"][0]["token_ids"]
    logits = reference_logits(folder, PROMPT + tokens[:-1])[-STEPS:]
    # Rounding may tip a near tie.
    shortfall = logits.max(-1).values - logits[torch.arange(STEPS), tokens]
    assert (shortfall < 0.05 * logits.std()).all()
