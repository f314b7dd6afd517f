"""A checkpoint's folder: which tensors it has, and reading a few of them at a time."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from gemmsmith.torch._config import Config

_INDEX, _SINGLE = "model.safetensors.index.json", "model.safetensors"
# Where AutoGPTQ and AutoAWQ put their settings before config.json had them, and the method that each implies.
_OWN_CONFIGS = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
_OLD_AWQ_KEYS = {"w_bit": "bits", "q_group_size": "group_size"}


class Entry(NamedTuple):
    file: Path
    dtype: str  # as safetensors names it
    shape: tuple[int, ...]

    @property
    def holds_values(self) -> bool:
        """As opposed to codes, which need scales."""
        return self.dtype in ("BF16", "F16", "F32", "F64")


def json_object(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise ValueError(f"{path} must hold a JSON object")
    return found


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="pt") as file:
            yield file
    except SafetensorError as error:
        raise ValueError(f"{path} is not a whole safetensors file; was it downloaded in full? ({error})") from None


def _files_in(folder: Path) -> list[Path]:
    """As transformers chooses them, for a folder may hold the same weights in a second layout."""
    if (folder / _SINGLE).exists():
        return [folder / _SINGLE]
    if (folder / _INDEX).exists():
        shards = json_object(folder / _INDEX).get("weight_map")
        if not isinstance(shards, dict) or not shards:
            raise ValueError(f'{folder / _INDEX} has no "weight_map"')
        return sorted({folder / str(name) for name in shards.values()})
    files = sorted(folder.glob("[!.]*.safetensors"))
    if not files:
        raise FileNotFoundError(f"{folder} has no safetensors file; save the weights in that format")
    return files


def owned(tensor: Tensor) -> Tensor:
    """A copy if it is a view of a file, which may change while the model lives."""
    return tensor if tensor.untyped_storage().resizable() else tensor.clone()


class Folder:
    def __init__(self, path: Path) -> None:
        if not (path / "config.json").is_file():
            raise FileNotFoundError(
                f"{path} is not a folder with a config.json; huggingface_hub.snapshot_download fetches a model into one"
            )
        if (path / "adapter_config.json").exists():
            raise NotImplementedError(f"{path} holds an adapter; merge it, or load the base model and then add it")
        self.path = path
        self.entries: dict[str, Entry] = {}
        for file in _files_in(path):
            with _opened(file) as tensors:
                for name in tensors.offset_keys():
                    if name in self.entries:
                        raise ValueError(f'"{name}" is in both {self.entries[name].file} and {file}')
                    header = tensors.get_slice(name)
                    self.entries[name] = Entry(file, header.get_dtype(), tuple(header.get_shape()))

    def mapped(self, names: Iterable[str]) -> dict[str, Tensor]:
        """Views of the files. What they have read stays in memory until the last of them is dropped."""
        by_file: dict[Path, list[str]] = defaultdict(list)
        for name in names:
            by_file[self.entries[name].file].append(name)
        tensors: dict[str, Tensor] = {}
        for file, own in by_file.items():
            with _opened(file) as opened:
                tensors |= {name: opened.get_tensor(name) for name in own}
        return tensors

    def read(self, names: Mapping[str, str], device: torch.device) -> dict[str, Tensor]:
        """The tensors that `names` has as values, under its keys. On the CPU they are still views."""
        views = self.mapped(names.values())
        return {key: views[name].to(device) for key, name in names.items()}

    def own_quantization_config(self) -> Config | None:
        for name, method in _OWN_CONFIGS.items():
            if (self.path / name).exists():
                settings = json_object(self.path / name)
                return {"quant_method": method} | {_OLD_AWQ_KEYS.get(key, key): settings[key] for key in settings}
        return None
