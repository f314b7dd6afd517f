"""Ties the C, C++ and Python views of a problem to the library's table of fields."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import gemmsmith
import pytest
from gemmsmith._formats import FORMATS, GATED, TABLES
from gemmsmith._moe import MATRICES
from gemmsmith._weight_matrix import _SOURCES

ROOT = Path(__file__).parents[2]
INCLUDE = ROOT / "runtime" / "include"
ONLY_IN_WORKLOADS = {"routing"}
NOT_FIELDS = {"struct_size", "max_m", "reserved", "reserved_2"}


class Operation(NamedTuple):
    cpp: str
    python: type | None


OPERATIONS = {
    "gemm": Operation("Gemm", gemmsmith.Gemm),
    "moe": Operation("Moe", gemmsmith.MoE),
    "norm": Operation("Norm", gemmsmith.Norm),
    "quantize": Operation("Quantize", gemmsmith.Quantize),
    "grouped": Operation("Grouped", None),
}


def headers(pattern):
    text = "".join(path.read_text() for path in INCLUDE.glob(f"gemmsmith/{pattern}"))
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.S)


C_HEADERS, CPP_HEADERS = headers("*.h"), headers("*.hpp")


def c_members(op):
    """Their types, by name."""
    body = re.search(rf"typedef struct gemmsmith_{op}_problem {{(.*?)}}", C_HEADERS, re.S)[1]
    return {name: kind for kind, name in re.findall(r"([\w*]+) (\w+);", body) if name not in NOT_FIELDS}


def cpp_members(op):
    body = re.search(rf"^struct {OPERATIONS[op].cpp} {{(.*?)^}};", CPP_HEADERS, re.S | re.M)[1]
    members = re.findall(r"^  (\w+) (\w+) = [^;]*;", body, re.M)
    return {name: kind for kind, name in members if kind != "using" and name not in NOT_FIELDS}


def c_enumerators(enum):
    """Their names, by value."""
    body = re.search(rf"typedef enum {enum} {{(.*?)}}", C_HEADERS, re.S)[1]
    return {int(value): name for name, value in re.findall(r"(\w+) = (\d+)", body)}


def cpp_enumerators(enum):
    return re.findall(r"\w+", re.search(rf"enum class {enum} {{(.*?)}}", CPP_HEADERS, re.S)[1])


def fields_of(op):
    return {name: row for name, row in TABLES["operations"][op].items() if name not in ONLY_IN_WORKLOADS}


def test_every_operation_is_tied_but_the_permutes_which_take_lists():
    assert set(TABLES["operations"]) == {*OPERATIONS, "permute"}


@pytest.mark.parametrize("members_of", [c_members, cpp_members])
@pytest.mark.parametrize("op", OPERATIONS)
def test_the_structs_have_the_tables_fields(op, members_of):
    members, fields = set(members_of(op)), set(fields_of(op))
    if "product" in members:  # it holds a dense problem, whose batch is the experts
        assert members - {"product"} == fields - set(members_of("gemm")) - {"experts"}
    else:
        assert members == fields


@pytest.mark.parametrize("op", OPERATIONS)
def test_the_enumerators_are_the_tables_words(op):
    for name, enum in c_members(op).items():
        if not enum.startswith("gemmsmith_") or name == "product":
            continue
        words, in_c, in_cpp = fields_of(op)[name]["words"], c_enumerators(enum), cpp_enumerators(cpp_members(op)[name])
        assert sorted(in_c) == list(range(len(words))) and len(in_cpp) == len(words)
        for value, word in enumerate(words):
            assert in_c[value].lower().endswith(f"_{word or 'default'}")
            # A C++ name cannot start with a digit.
            assert in_cpp[value].endswith(word) if word[:1].isdigit() else in_cpp[value] == (word or "automatic")


@pytest.mark.parametrize(
    ("enum", "words"), [("gemmsmith_pack_source", _SOURCES), ("gemmsmith_expert_matrix", MATRICES)]
)
def test_the_words_of_packing_are_in_the_order_of_their_enumerators(enum, words):
    names = c_enumerators(enum)
    assert len(names) == len(words) and all(names[i].lower().endswith(f"_{word}") for i, word in enumerate(words))


def test_python_knows_the_arrays_of_every_format_and_which_nonlinearities_are_gated(runner):
    assert all(traits.dtypes for traits in FORMATS.values())
    for word in fields_of("gemm")["nonlinearity"]["words"]:
        op = runner.prepare(gemmsmith.Gemm(n=8, k=8, max_m=1, nonlinearity=word))
        assert ("gate_order" in op._spec) == (word in GATED)


_LAYER = {"experts": 4, "top_k": 1, "hidden": 128, "intermediate": 128}
NOT_IN_THE_WORKLOADS = [
    ("gemm", {"n": 8, "k": 8, "constant_weights": True}),
    ("moe", {**_LAYER, "weights": "nvfp4", "weight_scale_layout": "8x4", "constant_weights": True}),
]


def workload_problems():
    for name in ("coverage", "moe_options", "lossless", "more_formats", "norm"):
        for entry in json.loads((ROOT / "configs" / "workloads" / f"{name}.json").read_text())["problems"]:
            op = entry.get("op", "gemm")
            if op in OPERATIONS:
                yield op, {name: value for name, value in entry.items() if name in fields_of(op)}


def covering_problems():
    """Few problems that between them give every value that the workloads give an optional field."""
    seen, chosen = set(), []
    for op, fields in (*workload_problems(), *NOT_IN_THE_WORKLOADS):
        marks = {(op, name, value) for name, value in fields.items() if not fields_of(op)[name]["required"]}
        if not marks <= seen:
            seen |= marks
            chosen.append((op, fields))
    return chosen


PROBLEMS = covering_problems()


def literal(op, name, value, members, enumerator):
    """A field's value in C or C++."""
    words = fields_of("gemm" if name == "batch" else op)[name]["words"]
    if members[name] in ("bool", "int32_t"):
        return str(int(value not in (False, "none")))
    if words:
        return enumerator(members[name], words.index({True: "channel", False: "none"}.get(value, value)))
    return f"{float(value)}f" if members[name] == "float" else str(value)


def assignments(variable, struct, op, fields, members_of, enumerator):
    members = members_of(struct)
    return [
        f"{variable}.{name} = {literal(op, name, value, members, enumerator)};"
        for name, value in fields.items()
        if name in members
    ]


def c_statements(op, fields):
    def declare(variable, struct, given):
        lines = assignments(variable, struct, op, given, c_members, lambda enum, value: c_enumerators(enum)[value])
        return [f"gemmsmith_{struct}_problem {variable} = {{.struct_size = sizeof {variable}}};", *lines]

    lines = declare("problem", op, fields)
    if "product" in c_members(op):
        lines += [*declare("dense", "gemm", {**fields, "batch": fields["experts"]}), "problem.product = &dense;"]
    lines.append("dense.max_m = 1;" if "product" in c_members(op) else "problem.max_m = 1;")
    return [*lines, "gemmsmith_op* op = 0;", f"gemmsmith_{op}_prepare(runner, &problem, &op);", "show(op);"]


def cpp_statements(op, fields):
    def assign(variable, struct, given):
        return assignments(
            variable, struct, op, given, cpp_members, lambda enum, value: f"{enum}::{cpp_enumerators(enum)[value]}"
        )

    lines = [f"{OPERATIONS[op].cpp} problem;", *assign("problem", op, fields)]
    if "product" in cpp_members(op):
        lines += assign("problem.product", "gemm", {**fields, "batch": fields["experts"]})
    lines.append("problem.product.max_m = 1;" if "product" in cpp_members(op) else "problem.max_m = 1;")
    return [*lines, "show(runner.prepare(problem).get());"]


SHOW = """
#include <stdio.h>
static void show(const gemmsmith_op* op) {
  const char* text = "null";
  gemmsmith_op_problem(op, &text);
  printf("%s\\f", text);
}
"""
PROGRAMS = {
    "c": (
        "cc",
        "-std=c11",
        f"#include <gemmsmith/gemmsmith.h>{SHOW}int main(void) {{\n"
        'gemmsmith_runner_options options = {.struct_size = sizeof options, .device = "host"};\n'
        "gemmsmith_runner* runner = 0;\ngemmsmith_runner_create(&options, &runner);\n",
        c_statements,
    ),
    "cpp": (
        "c++",
        "-std=c++20",
        f"#include <gemmsmith/gemmsmith.hpp>{SHOW}int main() {{\n"
        'using namespace gemmsmith;\nRunner runner({.device = "host"});\n',
        cpp_statements,
    ),
}


@pytest.fixture(scope="module")
def expected(runner):
    """Each problem as the library reads it from JSON, with its defaults filled in."""
    return [
        json.loads(runner._handle.prepare(json.dumps({"op": op, **fields}), 1).problem()) for op, fields in PROBLEMS
    ]


@pytest.mark.parametrize("op", OPERATIONS)
def test_the_problems_give_every_field_two_values(op, expected):
    fields = fields_of(op).keys() - (fields_of("gemm").keys() if "product" in c_members(op) else set())
    filled = [problem for problem in expected if problem["op"] == op]
    constant = [name for name in fields if len({problem.get(name) for problem in filled}) < 2]
    assert constant == []


@pytest.mark.parametrize("language", PROGRAMS)
def test_a_program_makes_the_same_problems(language, expected, tmp_path):
    compiler, standard, start, statements_of = PROGRAMS[language]
    if shutil.which(compiler) is None:
        pytest.skip(f"there is no {compiler}")
    blocks = ["{\n" + "\n".join(statements_of(op, fields)) + "\n}\n" for op, fields in PROBLEMS]
    source, program = tmp_path / f"problems.{language}", tmp_path / "problems"
    source.write_text(start + "".join(blocks) + "}\n")
    library = Path(re.search(r"/\S*/libgemmsmith\S*\.so\S*", Path("/proc/self/maps").read_text())[0])
    link = [library, f"-Wl,-rpath,{library.parent}", "-Wl,--allow-shlib-undefined"]
    subprocess.run([compiler, standard, f"-I{INCLUDE}", source, *link, "-o", program], check=True)
    printed = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    assert [json.loads(text) for text in printed.split("\f")[:-1]] == expected


def test_python_makes_the_same_problems(runner, expected):
    for (op, fields), filled in zip(PROBLEMS, expected, strict=True):
        if (kind := OPERATIONS[op].python) is None:
            continue
        if "bias" in fields:  # a workload may give it as a flag or as a word
            fields = {**fields, "bias": filled["bias"] != "none" if op == "moe" else filled["bias"]}
        assert runner.prepare(kind(max_m=1, **fields))._spec == filled
