"""The kind of workload in docs/extending.md works as one new file, and passes the test that is shown with it."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
WITH_NEW_KIND = """
import runpy, sys
from webhook.adapters import kinds
kinds.__path__.append(sys.argv[1])
tests = runpy.run_path(sys.argv[2])
print(len([test() for name, test in tests.items() if name.startswith("test_")]))

from pathlib import Path
from charts import generate
generate.FILES, generate._write_version = Path(sys.argv[1]), lambda: None
generate.main()
"""


def test_the_example_needs_no_other_edit(tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/extending.md").read_text(), re.S | re.M)
    (folder := tmp_path / "kinds").mkdir()
    (folder / "simulation.py").write_text(next(block for block in blocks if "(Adapter, " in block))
    (test := tmp_path / "test_simulation.py").write_text(next(block for block in blocks if "def test_" in block))
    done = subprocess.run([sys.executable, "-c", WITH_NEW_KIND, folder, test], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "2\n", done.stderr
    for name in ("webhooks.yaml", "admission-policies.yaml", "workload-rules.yaml"):
        assert "- simulations\n" in (folder / name).read_text()
    assert "?spec.?paused" in (folder / "webhooks.yaml").read_text()
