import os
import signal
import subprocess
import time
from contextlib import suppress

import pytest


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return wait


@pytest.fixture
def start():
    """Starts a command as a terminal would: in a group of its own, and open to Ctrl-C."""
    processes = []

    def begin(*words):
        command = ["env", "--default-signal=INT", *map(str, words)]
        processes.append(subprocess.Popen(command, process_group=0))
        return processes[-1]

    yield begin
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()


@pytest.fixture
def is_running():
    def check(pid_file):
        with suppress(FileNotFoundError), open(f"/proc/{int(pid_file.read_text())}/stat") as stat:
            return stat.read().rpartition(") ")[2][0] != "Z"
        return False

    return check
