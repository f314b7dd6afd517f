"""What the plugin did with a model's layers, and the log entry that says so."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from gemmsmith import __version__

# Under vLLM's logger, to get its handlers and its level.
logger = logging.getLogger("vllm.gemmsmith")


class Left(Exception):
    """The reason why a layer stays vLLM's."""


@dataclass
class Report:
    taken: dict[str, str] = field(default_factory=dict)
    """By a layer's name, what it now runs, such as "int4 linear with swiglu"."""
    left: dict[str, str] = field(default_factory=dict)
    """By a layer's name, why it stays vLLM's."""
    norms: list[str] = field(default_factory=list)
    """The RMSNorms that now run ours."""
    plain: list[str] = field(default_factory=list)
    """The layers that the option "lossless" was for, but that could not be packed."""
    tactics: str = ""
    """Where the choice of kernels comes from."""

    def __str__(self) -> str:
        head = f"gemmsmith {__version__} took {len(self.taken)} of {len(self.taken) + len(self.left)} layers"
        kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(self.taken.values()).items())
        kinds += f"; and {len(self.norms)} norms" if self.norms else ""
        lines = [f"{head}: {kinds}. {self.tactics}." if self.taken else f"{head}."]
        by_reason = defaultdict(list)
        for name, reason in self.left.items():
            by_reason[reason].append(name.rpartition(".")[2])
        for reason, names in by_reason.items():
            distinct = list(dict.fromkeys(names))
            shown = ", ".join(distinct[:4]) + (", ..." if len(distinct) > 4 else "")
            lines.append(f"  Left {len(names)} to vLLM ({shown}): {reason}.")
        if self.plain:
            more = f" and {len(self.plain) - 1} more" if len(self.plain) > 1 else ""
            lines.append(f"  Kept plain, since lossless packing cannot serve them: {self.plain[0]}{more}.")
        return "\n".join(lines)


reports: WeakKeyDictionary[object, Report] = WeakKeyDictionary()


def report(model: object) -> Report | None:
    """For `llm.apply_model(report)`. None if the model was loaded without the plugin."""
    # vLLM wraps a model for CUDA graphs.
    return reports.get(model.unwrap() if hasattr(model, "unwrap") else model)
