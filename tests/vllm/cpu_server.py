"""The `vllm` command without a GPU. Its server, scheduler and processes are vLLM's own.

vLLM's worker for the CPU needs kernels that PyPI's build lacks. This one has no KV cache, and samples greedily.
"""

import torch
from cpu_engine import logits_of
from vllm.config import set_current_vllm_config
from vllm.entrypoints.cli.main import main
from vllm.model_executor import model_loader
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.gpu_worker import init_worker_distributed_environment
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase


class Worker(WorkerBase):
    def init_device(self):
        self.device, self.sequences = torch.device("cpu"), {}
        method = self.distributed_init_method
        init_worker_distributed_environment(self.vllm_config, self.rank, method, self.local_rank, "gloo")

    def load_model(self, **_):
        with set_current_vllm_config(self.vllm_config):
            self.model = model_loader.get_model(vllm_config=self.vllm_config)

    def get_model(self):
        return self.model

    def get_supported_tasks(self):
        return ("generate",)

    def get_kv_cache_layer_configs(self):
        return {}

    def initialize_from_config(self, config):
        pass

    def compile_or_warm_up_model(self):
        return CompilationTimes(0, 0)

    @torch.inference_mode()
    def extend(self, tokens):
        tokens.append(int(logits_of(self.model, self.vllm_config, tokens)[-1].argmax()))
        return tokens[-1:]

    def execute_model(self, step):
        self.sequences |= {each.req_id: list(each.prompt_token_ids) for each in step.scheduled_new_reqs}
        names = list(step.num_scheduled_tokens)
        sampled = [self.extend(self.sequences[name]) for name in names]
        return ModelRunnerOutput(req_ids=names, sampled_token_ids=sampled)


if __name__ == "__main__":
    main()
