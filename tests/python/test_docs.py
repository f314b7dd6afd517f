import re
from pathlib import Path

import pytest

PAGES = [Path(__file__).parents[2] / "docs" / name for name in ("python.md", "checkpoints.md", "lossless.md")]
BLOCKS = [code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)]


@pytest.mark.parametrize("code", BLOCKS, ids=range(len(BLOCKS)))
def test_the_manuals_examples_run(code, tmp_path, monkeypatch):
    downloads = "snapshot_download" in code
    if "torch" in code:
        pytest.importorskip("torch")
    if downloads:
        pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    try:
        exec(code, {})
    except OSError as error:
        if not downloads:
            raise
        pytest.skip(f"the model cannot be fetched: {error}")
