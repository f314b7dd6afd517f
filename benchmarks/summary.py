"""Turns the data of compare.py into tables and a chart."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

PEER_COLUMNS = ["cublaslt_us", "pytorch_us", "humming_us", "deepgemm_us", "marlin_us", "machete_us", "triton_us"]
BOTH_NVFP4 = "nvfp4 x nvfp4"  # one layer only, so the chart leaves it out
LOSSES_SHOWN = 8


@dataclass
class Row:
    op: str
    layer: str
    weights: str
    m: int
    time_us: float
    isolated_us: float
    floor_us: float
    peer: str
    peer_us: float


def peer_times(line: dict[str, str]) -> list[tuple[float, str]]:
    return [(float(text), column) for column, text in line.items() if column in PEER_COLUMNS and text]


def read(path: Path) -> list[Row]:
    """Each row with its fastest peer. One that no peer can run is held against the same layer in BF16."""
    with path.open() as file:
        lines = list(csv.DictReader(file))
    in_bf16 = {(line["layer"], line["m"]): line for line in lines if line["weights"] == "bf16"}
    rows = []
    for line in lines:
        peer_us, peer = min(peer_times(line) or peer_times(in_bf16[line["layer"], line["m"]]))
        ours = [float(line[column]) for column in ("time_us", "isolated_us", "floor_us")]
        case = (line["op"], line["layer"], line["weights"], int(line["m"]))
        rows.append(Row(*case, ours[0], ours[1], ours[2], peer.removesuffix("_us"), peer_us))
    return rows


def means(rows: list[Row], op: str, figure: Callable[[Row], float]) -> dict[str, dict[int, float]]:
    """Geometric means over the layers, by format and M."""
    groups: dict[str, dict[int, list[float]]] = {}
    for row in rows:
        if row.op == op:
            groups.setdefault(row.weights, {}).setdefault(row.m, []).append(figure(row))
    return {weights: {m: geometric_mean(values) for m, values in by_m.items()} for weights, by_m in groups.items()}


def markdown(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *lines])


def by_format(rows: list[Row], op: str, figure: Callable[[float, Row], float], style: str) -> str:
    overlapped = means(rows, op, lambda row: figure(row.time_us, row))
    isolated = means(rows, op, lambda row: figure(row.isolated_us, row))
    lines = [
        [f"`{weights}`", *(f"{value:{style}} ({isolated[weights][m]:{style}})" for m, value in by_m.items())]
        for weights, by_m in overlapped.items()
    ]
    return markdown(["Weights", *(f"M={m}" for m in next(iter(overlapped.values())))], lines)


def tables(rows: list[Row]) -> str:
    parts = []
    for op in ("gemm", "moe"):
        parts += [f"{op}: speed over the best peer", by_format(rows, op, lambda us, row: row.peer_us / us, ".2f")]
        parts += [f"{op}: share of the floor", by_format(rows, op, lambda us, row: row.floor_us / us, ".0%")]
    losses = sorted((row for row in rows if row.time_us > row.peer_us), key=lambda row: row.peer_us / row.time_us)
    lines = [
        [row.layer, f"`{row.weights}`", str(row.m), f"{row.time_us:.1f}", f"{row.peer_us:.1f}", row.peer]
        for row in losses[:LOSSES_SHOWN]
    ]
    parts += [f"slower than a peer in {len(losses)} of {len(rows)} cases; the worst"]
    return "\n\n".join([*parts, markdown(["Layer", "Weights", "M", "Ours (µs)", "Peer (µs)", "Peer"], lines)])


def draw(rows: list[Row], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gemmsmith"})
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    moe_peer = "PyTorch's BF16" if all(row.peer == "pytorch" for row in rows if row.op == "moe") else "the fastest peer"
    titles = {"gemm": "Dense: speed over the fastest peer", "moe": f"MoE layer: speed over {moe_peer}"}
    rows = [row for row in rows if row.weights != BOTH_NVFP4]
    colours: dict[str, str] = {}
    for axes, (op, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for weights, by_m in means(rows, op, lambda row: row.peer_us / row.time_us).items():
            colour = colours.setdefault(weights, f"C{len(colours)}")
            axes.plot([str(m) for m in by_m], list(by_m.values()), marker="o", color=colour, label=weights)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(title=title, xlabel="tokens", ylim=(0, None))
        axes.grid(axis="y", alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
