#!/usr/bin/env python3
"""Run jobs on this machine, sharing out its cores and GPUs. The first failure stops the rest.

--max-jobs-run N   run N jobs at a time (default: as many as there are cores or GPUs for)
--num-threads N    give each job N threads (default: an equal share of the cores)
--gpu N            give each job N cards of its own, if this machine has any
--mem SIZE         has no effect here
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress

from jobs import Jobs, main, signals

_POLL_SECONDS = 0.02
_SECONDS_TO_STOP = 3
_THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"


def _cards() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [card for card in visible.split(",") if card]
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True)
    return [] if listing.returncode else listing.stdout.split()


def slots(jobs: Jobs) -> list[dict[str, str]]:
    """The environment variables of each of the jobs that run at one time."""
    cores = len(os.sched_getaffinity(0))
    cards = _cards() if jobs.gpus else []
    room = len(cards) // jobs.gpus if cards else cores // (jobs.threads or 1)
    count = min(len(jobs.numbers), jobs.at_once or max(room, 1))
    share = cores // count
    if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        share = min(share, int(limit))
    threads = str(jobs.threads or share or 1)
    environments = [dict.fromkeys(_THREAD_VARIABLES, threads) for _ in range(count)]
    if cards:
        groups = max(min(count, room), 1)
        for place, slot in enumerate(environments):
            slot["CUDA_VISIBLE_DEVICES"] = ",".join(cards[place % groups :: groups])
    return environments


class Job:
    """A running command, in a process group of its own so that a whole pipeline can be stopped."""

    def __init__(self, jobs: Jobs, number: int, slot: dict[str, str]) -> None:
        self.number, self.slot, self.started = number, slot, time.monotonic()
        command, path = jobs.command_of(number), jobs.log_of(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        self.log = path.open("a+b", buffering=0)
        self._note(command, f"Started at {time.ctime()} on {os.uname().nodename}", "")
        self.process = subprocess.Popen(
            ["bash", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=self.log,
            stderr=self.log,
            env=os.environ | slot,
            process_group=0,
        )

    def _note(self, *lines: str) -> None:
        self.log.write(os.fsencode("".join(f"# {line}".rstrip() + "\n" for line in lines)))

    def send(self, number: int) -> bool:
        """Signal what is left of the job; false if nothing is."""
        self.process.poll()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)
            return True
        return False

    def finish(self) -> int:
        """End the log with the two lines that Kaldi's scripts read, and return the status."""
        status = self.process.wait()
        status = 128 - status if status < 0 else status
        seconds = round(time.monotonic() - self.started)
        with self.log:
            end = self.log.seek(0, os.SEEK_END)
            if end and os.pread(self.log.fileno(), 1, end - 1) != b"\n":
                self.log.write(b"\n")
            self._note(
                f"Accounting: time={seconds} threads={self.slot['OMP_NUM_THREADS']}",
                f"Ended (code {status}) at {time.ctime()}, elapsed time {seconds} seconds",
            )
        return status


def _stop(running: Collection[Job]) -> None:
    left = [job for job in running if job.send(signal.SIGTERM)]
    deadline = time.monotonic() + _SECONDS_TO_STOP
    while (left := [job for job in left if job.send(0)]) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    for job in left:
        job.send(signal.SIGKILL)
    for job in running:
        job.finish()


def run(jobs: Jobs) -> None:
    if jobs.scheduler_options:
        print("local.py: ignoring", *jobs.scheduler_options, file=sys.stderr)
    waiting, free = deque(jobs.numbers), deque(slots(jobs))
    running: list[Job] = []
    try:
        while (waiting or running) and not signals:
            while waiting and free:
                running.append(Job(jobs, waiting.popleft(), free.popleft()))
            time.sleep(_POLL_SECONDS)
            for job in [job for job in running if job.process.poll() is not None]:
                running.remove(job)
                free.append(job.slot)
                if status := job.finish():
                    raise jobs.failure(job.number, f"failed with status {status}")
    finally:
        _stop(running)


if __name__ == "__main__":
    main(run, __doc__)
