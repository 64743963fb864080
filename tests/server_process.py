"""A real maptools-server on a free loopback port."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path


def server_command(data, *flags):
    """A later --listen among the flags takes the place of the one here."""
    words = ["--data", data, "--listen", "127.0.0.1:0", *flags]
    return [sys.executable, "-m", "maptools_server", *map(str, words)]


class Server:
    def __init__(self, process, data, log_file):
        self.process, self.data, self._log_file = process, Path(data), log_file
        self.address = process.stdout.readline().strip().removeprefix("listening on ")
        if not self.address:
            raise RuntimeError("the server did not start")

    def log(self):
        return Path(self._log_file.name).read_text(errors="replace")

    def kill(self):
        """Send SIGKILL, and wait until the server is gone."""
        self.process.kill()
        self.process.wait()


@contextmanager
def running_server(data, *flags, env=None):
    """Yield a Server that keeps its state in the folder `data`. It answers at `.address`."""
    command = server_command(data, "--drain-seconds", 0, *flags)
    with (
        tempfile.NamedTemporaryFile(suffix=".log") as log,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, text=True, env=env
        ) as process,
    ):
        try:
            yield Server(process, data, log)
        except Exception as error:
            error.add_note(f"The server's log ends:\n{Path(log.name).read_text()[-4000:]}")
            raise
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
