"""Runs a whole vLLM engine through some steps, and saves each step's logits. One process is one engine.

usage: gpu_engine.py JOB.json RESULT.pt
"""

import json
import sys
import tempfile
from pathlib import Path

import torch

# With these batch sizes, decode steps run in graphs both whole and padded, and prefills both in graphs and not.
PROMPTS = [
    ([(7 * i * i + 3 * batch) % 317 + 3 for i in range(length)], batch) for length, batch in ((5, 1), (9, 3), (33, 7))
]
FORCED_TOKEN, STEPS = 11, 24  # one row in ten is twice as far off as the rest, so few rows would compare by luck
ARGUMENTS = {
    "skip_tokenizer_init": True,
    "max_model_len": 64,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 256,
    "kv_cache_memory_bytes": 2**26,
    "gpu_memory_utilization": 0.01,
    "enable_prefix_caching": False,
    "attention_backend": "TRITON_ATTN",
    "compilation_config": {"cudagraph_capture_sizes": [1, 4, 8]},
}


def logits_of(llm, **request):
    """[rows, vocabulary]: of each batch of equal prompts, the last request's at each step."""
    from vllm import SamplingParams

    (processor,) = llm.apply_model(lambda model: model.logits_processor)
    how = SamplingParams(temperature=0, max_tokens=STEPS, allowed_token_ids=[FORCED_TOKEN], detokenize=False)
    rows, steps = [], []
    with processor.register_forward_hook(lambda module, given, out: steps.append(out[-1].float().cpu())):
        for prompt, batch in PROMPTS:
            steps.clear()
            llm.generate([{"prompt_token_ids": prompt}] * batch, how, use_tqdm=False, **request)
            rows += steps[:STEPS]
    return torch.stack(rows)


def main(job):
    import gemmsmith.torch
    import gemmsmith.vllm
    import vllm
    from vllm.lora.request import LoRARequest
    from vllm.model_executor.models import registry
    from vllm.v1.executor import uniproc_executor

    registry._run_in_subprocess = lambda function: function()  # spares importing vLLM again
    uniproc_executor.get_distributed_init_method = lambda *_: f"file://{tempfile.mkdtemp()}/store"  # no race for a port
    llm = vllm.LLM(job["model"], **ARGUMENTS | job["arguments"])
    (report,) = llm.apply_model(gemmsmith.vllm.report)
    result = {"report": report and vars(report), "logits": logits_of(llm)}
    if "adapter" in job:
        result["adapted"] = logits_of(llm, lora_request=LoRARequest("adapter", 1, job["adapter"]))
    if "other_model" in job:
        # vLLM asserts that sleeping frees memory, but looks at the whole GPU, where other tests allocate.
        memory = torch.cuda.mem_get_info()
        torch.accelerator.get_memory_info = lambda *_: memory
        llm.collective_rpc("reload_weights", kwargs={"weights_path": job["other_model"]})
        result["reloaded"] = logits_of(llm)
        llm.sleep(level=1)
        llm.wake_up()
        result["woken"] = logits_of(llm)
        llm.sleep(level=2)
        llm.wake_up(tags=["weights"])
        llm.collective_rpc("reload_weights", kwargs={"weights_path": job["model"]})
        llm.wake_up(tags=["kv_cache"])
        result["restored"] = logits_of(llm)
    return result | {"counters": gemmsmith.torch.counters()._asdict()}


if __name__ == "__main__":
    torch.save(main(json.loads(Path(sys.argv[1]).read_text())), sys.argv[2])
