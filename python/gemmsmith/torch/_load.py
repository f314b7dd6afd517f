"""Loads a checkpoint's folder."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from gemmsmith.torch._swap import UNQUANTIZED
from gemmsmith.torch._weights import check_dtype


def load(
    folder: str | PathLike[str],
    *,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    quantize: str | None = None,
    unquantized: Iterable[str] = UNQUANTIZED,
    fuse: bool = True,
    batch_invariant: bool = False,
    fp8_activations: bool = False,
) -> Any:
    """The transformers model in a checkpoint's folder, with its layers swapped. They are read one after another.

    By default, `device` is the GPU if there is one, and `dtype` is that of the config. Where that is not of 16 bits,
    it is float16 for a checkpoint with such tensors, and else bfloat16. The other options are those of `swap_layers`.
    """
    from gemmsmith.torch._load_model import swapped_model  # nothing else needs transformers

    check_dtype(dtype)
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    options = {"quantize": quantize, "unquantized": unquantized, "fuse": fuse, "batch_invariant": batch_invariant}
    return swapped_model(
        Path(folder).expanduser(), torch.device(device), dtype, fp8_activations=fp8_activations, **options
    )
