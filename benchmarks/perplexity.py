#!/usr/bin/env python3
"""Gives a model's perplexity on a text for each way of loading it that rounds, as a Markdown table."""

import argparse
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gemmsmith.torch as gs
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

CHOICES: dict[str, dict[str, Any]] = {
    "`load`": {},
    '`quantize="lossless"`': {"quantize": "lossless"},
    '`quantize="fp8_row"`': {"quantize": "fp8_row"},
    '`quantize="nvfp4"`': {"quantize": "nvfp4"},
    '`quantize="nvfp4"`, the head too': {"quantize": "nvfp4", "unquantized": ()},
}


def stock(folder: Path, dtype: torch.dtype, device: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device)


def perplexity(model: Any, windows: Tensor) -> float:
    with torch.inference_mode():
        losses = [float(model(window, labels=window).loss) for window in windows.to(model.device).split(1)]
    return math.exp(sum(losses) / len(losses))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the folder of a BF16 checkpoint")
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("quantised", type=Path, nargs="*", help="folders with quantised checkpoints of the same model")
    parser.add_argument("--windows", type=int, default=8, help="how many to take from the start of the text")
    parser.add_argument("--window", type=int, default=512, help="tokens in each")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    ids = AutoTokenizer.from_pretrained(args.model)(args.text.read_text("utf-8-sig")).input_ids
    if len(ids) < (needed := args.windows * args.window):
        parser.error(f"{args.text} has {len(ids)} tokens, but the windows need {needed}")
    windows = torch.tensor(ids[:needed]).view(args.windows, args.window)

    gs.configure(strict=True)
    load = partial(gs.load, device=args.device)
    models: dict[str, Callable[[], Any]] = {
        "transformers in FP32": partial(stock, args.model, torch.float32, args.device),
        "transformers in BF16": partial(stock, args.model, torch.bfloat16, args.device),
        **{name: partial(load, args.model, **options) for name, options in CHOICES.items()},
    }
    for folder in args.quantised:
        models[folder.name] = partial(load, folder)
        if str(load(folder, fp8_activations=True)) != str(load(folder)):
            models[f"{folder.name} with `fp8_activations`"] = partial(load, folder, fp8_activations=True)
    print("| Model | Perplexity |\n|---|--:|")
    for name, make in models.items():
        print(f"| {name} | {perplexity(make(), windows):.2f} |", flush=True)


if __name__ == "__main__":
    main()
