"""Takes over one model's layers while vLLM loads it: survey, plan, tune, install, report."""

import hashlib
import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import torch
from torch import nn
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.model_executor.layers.linear import LinearBase

import gemmsmith.torch as gs
from gemmsmith import __version__
from gemmsmith.torch._problems import DTYPE_OF
from gemmsmith.torch._runners import prepare
from gemmsmith.vllm import _speed as speed
from gemmsmith.vllm import _tuning as tuning
from gemmsmith.vllm._claim import REFUSALS, Claim, Demand
from gemmsmith.vllm._compiler_pass import add_pass
from gemmsmith.vllm._experts import ExpertsClaim
from gemmsmith.vllm._norms import Norms, are_fused_by_vllm
from gemmsmith.vllm._options import read_options
from gemmsmith.vllm._parameters import rule_out_direct_reloads
from gemmsmith.vllm._report import Left, Report, logger, reports
from gemmsmith.vllm._survey import Survey, layers_of


class Takeover:
    def __init__(self, config: Any, model_name: str) -> None:
        self.config, self.model_name = config, model_name
        extra = config.additional_config if isinstance(config.additional_config, dict) else {}
        self.options = read_options(extra.get("gemmsmith", {}))
        self.report = Report()
        self.claims: list[Claim] = []
        self.has_begun = False
        self._to_pack: set[str] = set()
        self._problems: dict[str, str] = {}
        self._norms: Norms | None = None
        self._may_take_norms = self.options.fuse and not self.options.vllm_quantizer and not are_fused_by_vllm(config)
        if self._may_take_norms:
            add_pass(config)

    def _demands_of(self, claims: list[Claim]) -> list[Demand]:
        demands = [demand for claim in claims for demand in claim.demands(self.device)]
        return list(dict.fromkeys(demands + ([] if self._norms is None else self._norms.demands(claims))))

    def _keeps_norms(self, layers: dict[str, nn.Module]) -> bool:
        """vLLM fuses its own into the quantising for its own FP8 layers."""
        left = (layers[name] for name in self.report.left if isinstance(layers[name], LinearBase))
        return bool(self.claims) and all(type(each.quant_method).__name__.startswith("Unquantized") for each in left)

    def begin(self, model: nn.Module) -> None:
        """The layers hold a checkpoint's tensors, and vLLM is about to have their methods process them."""
        self.has_begun = True
        layers, norms = dict(layers_of(model)), Norms(model, self.config)
        self._check_patterns([*layers, *norms.modules])
        try:
            self._choose(model, layers, norms)
        except (AttributeError, KeyError, TypeError, RuntimeError) as error:
            # As with a driver that is too old, or a vLLM whose layers differ. No layer has changed yet.
            logger.warning("gemmsmith stands aside.", exc_info=True)
            self.claims, self._norms = [], None
            self.report.left = dict.fromkeys(layers, f"gemmsmith could not start ({error})")
        for claim in self.claims:
            claim.install()
        if self._norms is not None:
            self._norms.install()

    def _choose(self, model: nn.Module, layers: dict[str, nn.Module], norms: Norms) -> None:
        survey = Survey(model, self.config, self.options)
        for name, layer in layers.items():
            try:
                self.claims.append(survey.claim(name, layer))
            except Left as reason:
                self.report.left[name] = str(reason)
        if not self.claims:
            return
        self._to_pack = {claim.name for claim in self.claims if claim.quantize}
        self.device: torch.device = next(self.claims[0].layer.parameters()).device
        with tuning.quietly():
            gs.configure()
            self._keep(self._planner())
            is_fast = self.options.force or speed.is_measured(self.device)
            if self._may_take_norms and is_fast and self._keeps_norms(layers):
                norms.leave(self.options.leave)
                self._norms = norms
            if self.claims:
                self.report.tactics = self._tune()
            self._keep(self._speed_check(must_be_tuned=not speed.is_measured(self.device)))
        gs.configure(cache=self.options.cache, strict=self.options.strict)

    def finish(self, model: nn.Module, reason_if_not_begun: str) -> None:
        if not self.has_begun:
            self.report.left = {name: reason_if_not_begun for name, _ in layers_of(model)}
        self.report.left |= {claim.name: claim.refusal for claim in self.claims if claim.refusal}
        taken = [claim for claim in self.claims if claim.is_processed]
        plain = [claim.layer for claim in taken if claim.format in DTYPE_OF]
        for claim in taken:
            if isinstance(claim, ExpertsClaim):
                claim.take_gate(plain)
        self.report.taken = {claim.name: claim.describe() for claim in taken}
        self.report.norms = [] if self._norms is None else list(self._norms.modules)
        self.report.plain = [claim.name for claim in taken if claim.name in self._to_pack and not claim.is_lossless]
        if any(claim.is_lossless for claim in taken):
            rule_out_direct_reloads(model)
        # Now, so that no request waits for kernels to load and vLLM's count of memory includes them.
        for demand in self._demands_of(taken):
            for m in tuning.sample_counts(demand.max_m):
                prepare(demand.problem, self.device, m)
        # vLLM's cache of compiled graphs is keyed by additional_config, but knows nothing of plugins.
        if isinstance(self.config.additional_config, dict):
            layers = repr([__version__, *self.report.norms, *((claim.name, claim.problem) for claim in taken)])
            key = f"gemmsmith:{self.model_name}:{type(model).__name__}"
            self.config.additional_config[key] = hashlib.sha256(layers.encode()).hexdigest()
        reports[model] = self.report
        if get_tensor_model_parallel_rank() == 0:
            logger.info("%s", self.report)

    def _check_patterns(self, names: list[str]) -> None:
        # Another stage or the draft model may have the layer.
        if self.config.parallel_config.pipeline_parallel_size > 1 or self.config.speculative_config is not None:
            return
        for pattern in self.options.leave:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise ValueError(
                    f'"{pattern}" in gemmsmith\'s "leave" matches no layer; they are named like {names[0]}'
                )

    def _keep(self, check: Callable[[Claim], None]) -> None:
        """Keeps the claims that pass, if need be unpacked, or without their fusion."""

        def refusal_of(claim: Claim) -> str | None:
            try:
                check(claim)
            except REFUSALS as refusal:
                return str(refusal)
            return None

        for claim in self.claims:
            reason = refusal_of(claim)
            if reason and claim.quantize:
                claim.quantize = None
                reason = refusal_of(claim)
            if reason and claim.fusion:
                claim.fusion = {}
                reason = refusal_of(claim)
            if reason:
                self.report.left[claim.name] = reason
        self.claims = [claim for claim in self.claims if claim.name not in self.report.left]

    def _plan(self, claim: Claim) -> None:
        kind = claim.kind()
        if kind not in self._problems:
            self._problems[kind] = claim.build().problem
        claim.problem = self._problems[kind]

    def _speed_check(self, must_be_tuned: bool) -> Callable[[Claim], None]:
        runner = tuning.runner_for(self.device, self.options.cache)
        check_tactics = cache(lambda demand: speed.check_tactics(demand, runner, must_be_tuned))

        def check(claim: Claim) -> None:
            self._plan(claim)
            for demand in [] if self.options.force else claim.demands(self.device):
                check_tactics(demand)

        return check

    def _planner(self) -> Callable[[Claim], None]:
        """Finds a claim's problem, and spares the tuner those that we will not serve anyway."""
        if speed.is_measured(self.device):
            return self._speed_check(must_be_tuned=False)

        def check(claim: Claim) -> None:
            self._plan(claim)
            if not self.options.force:
                speed.check_contender(claim.problem)

        return check

    def _tune(self) -> str:
        """Returns what the report says of it."""
        began, path, demands = time.monotonic(), self.options.cache, self._demands_of(self.claims)
        missing = tuning.untuned(demands, self.device, path)
        done, seconds = f"Tactics from {path}", self.options.tune_seconds
        if missing and seconds:
            if get_tensor_model_parallel_rank() == 0:
                logger.info("gemmsmith tunes %d problems, once, for up to %g s.", len(missing), seconds)
            try:
                tuning.tune(missing, self.device, path, seconds, self.config.parallel_config.world_size_across_dp)
            except (OSError, RuntimeError, ValueError) as error:
                logger.warning("gemmsmith's tuning failed, and what it had not finished runs untuned: %s", error)
            missing = tuning.untuned(missing, self.device, path)
            done = f"Tuned in {time.monotonic() - began:.0f} s into {path}"
        if missing:
            done += f"; {len(missing)} of {len(demands)} problems are not tuned for every batch size"
        return done
