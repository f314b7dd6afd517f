"""scripts/check-folders, which the lint script runs on the project itself."""

import subprocess
import sys

import pytest
from conftest import ROOT

CHAINS = {
    "includes": {
        "runtime/a/a.h": '#include "runtime/b/b.h"',
        "runtime/b/b.h": '#include <vector>\n#include "runtime/b/inner/c.h"',
        "runtime/b/inner/c.h": "",
    },
    "imports": {"python/package/__init__.py": "", "python/package/child/c.py": "from .. import name"},
}
CLOSING_LINKS = {
    "includes": ("runtime/b/inner/d.cpp", '#include "runtime/a/a.h"', "runtime/a/a.h"),
    "imports": ("python/package/d.py", "from package.child import c", "python/package/child/c.py"),
}


def check(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return subprocess.run(
        [sys.executable, ROOT / "scripts/check-folders", root], capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("kind", CHAINS)
def test_a_chain_of_folders_passes_until_a_link_closes_it(tmp_path, kind):
    assert check(tmp_path, CHAINS[kind]).returncode == 0

    name, text, used = CLOSING_LINKS[kind]
    result = check(tmp_path, {name: text})
    assert result.returncode == 1
    assert f"{name} uses {used}" in result.stderr
