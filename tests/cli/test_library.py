"""The shared library and its headers, as an engine's toolchain sees them."""

import re
import subprocess

import pytest


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def library(gemmsmith):
    return gemmsmith.path.parents[1] / "lib" / "libgemmsmith.so"


@pytest.fixture
def include_dir(root):
    return root / "runtime" / "include"


def test_exports_are_the_declared_functions(library, include_dir):
    headers = "".join(path.read_text() for path in include_dir.glob("gemmsmith/*.h"))
    declared = set(re.findall(r"^GEMMSMITH_API[^(]*?(\w+)\(", headers, re.MULTILINE))
    exported = {line.split()[-1] for line in output_of("nm", "-D", "--defined-only", library).splitlines()}
    assert "gemmsmith_runner_create" in declared
    assert exported == declared


def test_no_cuda_or_third_party_library_is_linked(library):
    needed = set(re.findall(r"NEEDED.*\[(.+?)\.so", output_of("readelf", "-d", library)))
    assert "libc" in needed
    assert [name for name in needed if not re.fullmatch(r"ld-.*|lib(c|m|dl|pthread|stdc\+\+|gcc_s|\w+san)", name)] == []


def test_no_binary_searches_the_current_folder(gemmsmith, library):
    binaries = [library, *gemmsmith.path.parent.iterdir()]
    paths = [re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", output_of("readelf", "-d", binary)) for binary in binaries]
    entries = [entry for listed in paths for path in listed for entry in path.split(":")]
    assert entries and [entry for entry in entries if not entry.startswith(("/", "$ORIGIN"))] == []


@pytest.mark.parametrize("name", ["gemmsmith", "gemmsmith-gen"])
def test_a_library_in_the_current_folder_is_not_loaded(program, tmp_path, name):
    for planted in ("libstdc++.so.6", "libm.so.6", "libgemmsmith.so.0"):
        (tmp_path / planted).write_text("no library")
    assert program(name)("--version", cwd=tmp_path).stdout.startswith(name)


def test_each_c_header_stands_alone_as_c99(include_dir):
    strict = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wstrict-prototypes", "-Werror")
    headers = sorted(include_dir.glob("gemmsmith/*.h"))
    assert include_dir / "gemmsmith" / "gemmsmith.h" in headers
    result = subprocess.run(
        ["cc", *strict, "-fsyntax-only", f"-I{include_dir}", "-xc", *headers],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_no_struct_ends_in_padding_that_would_hide_a_new_field(include_dir):
    command = ["cc", "-Wpadded", "-fsyntax-only", f"-I{include_dir}", "-xc", include_dir / "gemmsmith" / "gemmsmith.h"]
    warnings = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "to alignment boundary" not in warnings
