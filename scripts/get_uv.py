"""Install uv into the given folder, using nothing but Python."""

import importlib.util
import subprocess
import sys
import venv
from pathlib import Path

folder = Path(sys.argv[1])
# Debian and Ubuntu ship ensurepip and pip as separate packages, so either may be missing.
if importlib.util.find_spec("ensurepip"):
    venv.create(folder, with_pip=True)
    install = [str(folder / "bin" / "python"), "-m", "pip", "install"]
elif importlib.util.find_spec("pip"):
    install = [sys.executable, "-m", "pip", "install", "--target", str(folder)]
else:
    sys.exit("This Python has neither venv nor pip. Install python3-venv, or put uv on PATH.")
sys.exit(subprocess.run([*install, "--quiet", "uv"], check=False).returncode)
