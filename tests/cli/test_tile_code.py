"""The tile code knows no generation, and neither generation knows the other. The build compiles it for both."""

import re

import pytest


@pytest.mark.parametrize(
    ("folder", "foreign"), [("tile", "sm80|sm90|tensor_map"), ("sm80", "sm90|tensor_map"), ("sm90", "sm80")]
)
def test_no_include_leads_to_another_generation(root, folder, foreign):
    pending = [path for side in ("kernels", "runtime/ops") for path in (root / side / "gemm" / folder).iterdir()]
    reached = set(pending)
    while pending:
        names = re.findall(r'#include "((?:kernels|runtime)/[^"]+)"', pending.pop().read_text())
        found = {root / name for name in names} - reached
        reached |= found
        pending += found
    assert root / "kernels/args/tensor_core_args.h" in reached
    assert not [path for path in reached if re.search(foreign, str(path.relative_to(root)))]
