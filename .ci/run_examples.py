"""Run each example script, and each page's Python blocks in order, from an empty folder."""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def passes(path):
    text = path.read_text(encoding="utf-8")
    code = text if path.suffix == ".py" else "\n".join(BLOCK.findall(text))
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [sys.executable, "-c", code], cwd=folder, capture_output=True, text=True
        )
    print("FAILED" if result.returncode else "ran", path.relative_to(ROOT), flush=True)
    if result.returncode:
        print(result.stderr)
    return not result.returncode


if __name__ == "__main__":
    everything = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")]
    paths = [Path(name).resolve() for name in sys.argv[1:]] or sorted(everything)
    with ThreadPoolExecutor(2) as pool:
        sys.exit(not all(list(pool.map(passes, paths))))
