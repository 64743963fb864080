"""Running the installed `maptools` command."""

import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent


def maptools(*words, status=0, **options):
    """Run the command, check its exit status and that it shows no traceback, and return it."""
    done = subprocess.run(
        [BIN / "maptools", *map(str, words)], capture_output=True, text=True, check=False, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr + done.stdout
    return done
