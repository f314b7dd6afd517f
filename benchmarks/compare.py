#!/usr/bin/env python3
"""Tunes and times our kernels beside the peers, writes the data and the chart, and prints the tables.

It needs an idle Hopper GPU, PyTorch and matplotlib. If they are installed, it also times humming-kernels, and from vLLM
DeepGEMM, Marlin, Machete and the MoE kernels.
"""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import cases
import summary

COLUMNS = ["op", "layer", "weights", "m", "time_us", "isolated_us", "floor_us", *summary.PEER_COLUMNS, "tactic"]


def bench_ours(program: Path, problems: list[dict[str, Any]], scratch: Path) -> list[dict[str, Any]]:
    workload, cache, results = scratch / "workload.json", scratch / "tactics.json", scratch / "bench.json"
    workload.write_text(json.dumps({"problems": problems}))
    ours = [str(workload), "--backend", "registry", "--verbose"]
    outputs = ["-o", str(cache), "--trials", str(scratch / "trials.csv")]
    subprocess.run([program, "tune", *ours, "--no-cublaslt", *outputs], stdout=subprocess.DEVNULL, check=True)
    with results.open("w") as file:
        subprocess.run([program, "bench", *ours, "--cache", cache, "--json"], stdout=file, check=True)
    return list(json.loads(results.read_text()))


def measure(program: Path, scratch: Path, data: Path) -> None:
    from peers import Peers  # drawing needs no PyTorch

    problems = cases.problems()
    scratch.mkdir(parents=True, exist_ok=True)
    results = bench_ours(program, problems, scratch)
    peers = Peers(problems)
    with data.open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        for result in results:
            problem = result["problem"]
            row = (
                result | problem | {"layer": problem["name"]} | peers.times_us(problem, problem["m"], result["time_us"])
            )
            if problem["activations"] == "nvfp4":
                row["weights"] = summary.BOTH_NVFP4
            writer.writerow({key: round(value, 2) if isinstance(value, float) else value for key, value in row.items()})


def main() -> None:
    root = Path(__file__).resolve().parent.parent
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=root / "build/bin/gemmsmith")
    parser.add_argument("--scratch", type=Path, default=root / "build/compare", help="keeps the cache for a rerun")
    parser.add_argument("--data", type=Path, default=root / "benchmarks/h100.csv")
    parser.add_argument("--chart", type=Path, default=root / "docs/speed.svg")
    parser.add_argument("--draw-only", action="store_true", help="measure nothing, and use the data that is there")
    options = parser.parse_args()
    if not options.draw_only:
        try:
            measure(options.program, options.scratch, options.data)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(str(error))
    rows = summary.read(options.data)
    summary.draw(rows, options.chart)
    print(summary.tables(rows))


if __name__ == "__main__":
    main()
