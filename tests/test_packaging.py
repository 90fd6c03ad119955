"""The package as a stranger gets it: built, installed outside the checkout, and with the core dependencies only."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
OPTIONAL = ["torchvision", "timm", "transformers", "pycocotools", "openpyxl", "fastapi", "uvicorn", "captum"]
WITHOUT_EXTRAS = f"""
import sys
sys.modules.update(dict.fromkeys({OPTIONAL}))
import conceptgauge, conceptgauge.cli
assert "site" in conceptgauge.__file__
conceptgauge.cli.main()
"""


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), "--quiet", "--no-deps"], check=True)


def test_the_wheel_holds_every_file_and_runs_the_demo_without_extras(tmp_path):
    pip("wheel", ROOT, "--wheel-dir", tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    sources = [path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert {path.relative_to(ROOT / "src").as_posix() for path in sources} <= set(zipfile.ZipFile(wheel).namelist())
    pip("install", wheel, "--target", tmp_path / "site")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS, "demo"], cwd=tmp_path, env=environment, check=True)
    record = json.loads((tmp_path / "conceptgauge-demo/report.json").read_text())
    assert {result["dimension"] for result in record["results"]} == set(range(1, 8))
