#!/usr/bin/env python3
"""Run jobs as a Slurm job array, and wait for them. The first failure cancels the rest.

  --max-jobs-run N   run at most N jobs at a time
  --num-threads N    ask for N cores for each job (default: 1)
  --gpu N            ask for N GPUs for each job
  --mem SIZE         ask for this much memory for each job, such as 4G

Any other option goes to sbatch, such as --partition gpu or --time 2:00:00.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from jobs import Jobs, LaunchError, logged_status, main, signals

FILE_DELAY_SECONDS = 70  # NFS clients may cache a folder's listing for a minute
OUTAGE_SECONDS = 600
QUESTION_SECONDS = 2  # the least between two calls of squeue
_QUIET_SECONDS = 60

_FAILED = re.compile(r"FAILED|CANCELLED|TIMEOUT|OUT_OF_MEMORY|PREEMPTED|DEADLINE|\w+_FAIL|\w+_EXIT")
# Slurm accepts some requests that it can never grant, and leaves them pending for these reasons.
_NEVER_STARTS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|DependencyNeverSatisfied"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+"
)


class State(NamedTuple):
    name: str
    reason: str = "None"

    def __str__(self) -> str:
        return self.name if self.reason == "None" else f"{self.name} ({self.reason})"

    @property
    def hopeless(self) -> bool:
        stuck = self.name == "PENDING" and _NEVER_STARTS.fullmatch(self.reason)
        return bool(stuck or _FAILED.fullmatch(self.name))


_FORGOTTEN = State("no longer listed")


def _call(*command: str, script: str = "") -> "subprocess.CompletedProcess[str]":
    # A user's default filters would hide jobs.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    return subprocess.run(
        command,
        input=script,
        capture_output=True,
        errors="surrogateescape",
        env=environment,
        start_new_session=True,  # Ctrl-C must not come between a submission and its job id
    )


def _script(jobs: Jobs) -> str:
    """On its node, each task is a single job of the local launcher."""
    local = shlex.join([sys.executable, str(Path(__file__).resolve().with_name("local.py"))])
    number = f'{jobs.variable}="$SLURM_ARRAY_TASK_ID"' if jobs.variable else ""
    command = shlex.join([jobs.log, *jobs.words])
    threads = '--num-threads "${SLURM_CPUS_PER_TASK:-1}"'
    return f"#!/bin/sh\nexec {local} {threads} {number} {command}\n"


def _requests(jobs: Jobs) -> list[str]:
    limit = f"%{jobs.at_once}" if jobs.at_once else ""
    return [
        f"--job-name={Path(jobs.log).stem}",
        f"--cpus-per-task={jobs.threads or 1}",
        *([f"--gres=gpu:{jobs.gpus}"] if jobs.gpus else []),
        *([f"--mem={jobs.memory}"] if jobs.memory else []),
        *("--export=ALL", "--output=/dev/null", "--no-requeue"),
        *jobs.scheduler_options,
        f"--array={jobs.numbers[0]}-{jobs.numbers[-1]}{limit}",
    ]


class Array:
    """A submitted array. Its logs tell of success; Slurm is asked, sparingly, about the rest."""

    def __init__(self, jobs: Jobs) -> None:
        submitted = _call("sbatch", "--parsable", *_requests(jobs), script=_script(jobs))
        match = re.search(r"^(\d+)(?:;(\S+))?$", submitted.stdout, re.MULTILINE)
        if submitted.returncode or not match:
            raise LaunchError(f"Slurm refused the jobs of {jobs.log}:\n{submitted.stderr.strip()}")
        self.jobs, self.id = jobs, match[1]
        self.cluster = [f"--clusters={match[2]}"] if match[2] else []
        self.unfinished = list(jobs.numbers)
        self.submitted = self.answered = time.monotonic()
        self.ended: dict[int, float] = {}
        self.reasons_told = {"None", "JobArrayTaskLimit"}

    def _states(self) -> dict[int, State] | None:
        """Of the unfinished tasks; None while Slurm does not answer."""
        options = "--noheader", "--all", "--array", "--states=all", "--format=%K %T %r"
        listing = _call("squeue", *self.cluster, *options, f"--jobs={self.id}")
        if listing.returncode and "Invalid job id" not in listing.stderr:
            if time.monotonic() - self.answered > OUTAGE_SECONDS:
                raise LaunchError(f"lost touch with Slurm job {self.id}: {listing.stderr.strip()}")
            return None
        self.answered = time.monotonic()
        rows = re.findall(r"^(\d+) (\S+) (.*)$", listing.stdout, re.MULTILINE)
        listed = {int(number): State(name, reason) for number, name, reason in rows}
        return {number: listed.get(number, _FORGOTTEN) for number in self.unfinished}

    def _failure(self, number: int, what: str, state: State | None) -> LaunchError:
        verdict = f" [Slurm job {self.id}_{number}: {state}]" if state else ""
        return self.jobs.failure(number, what + verdict)

    def _read_logs(self) -> None:
        for folder in {self.jobs.log_of(number).parent for number in self.unfinished}:
            os.listdir(folder)  # makes NFS look again for files that were missing
        for number in self.unfinished.copy():
            status = logged_status(self.jobs.log_of(number))
            if status == 0:
                self.unfinished.remove(number)
            elif status:
                time.sleep(1)  # for Slurm to record why
                state = (self._states() or {}).get(number)
                raise self._failure(number, f"failed with status {status}", state)

    def _ask_slurm(self) -> None:
        now = time.monotonic()
        for number, state in (self._states() or {}).items():
            if state.hopeless:
                what = "can never start" if state.name == "PENDING" else "failed"
                if state.name == "FAILED" and not self.jobs.log_of(number).exists():
                    what += f"; can the node see this folder and {sys.executable}?"
                raise self._failure(number, what, state)
            if state == _FORGOTTEN or state.name == "COMPLETED":
                if now - self.ended.setdefault(number, now) > FILE_DELAY_SECONDS:
                    raise self._failure(number, "ended, but its log never said so", state)
            elif now - self.submitted > _QUIET_SECONDS and state.reason not in self.reasons_told:
                self.reasons_told.add(state.reason)
                print(f"slurm.py: waiting for Slurm job {self.id}: {state}", file=sys.stderr)

    def wait(self) -> None:
        """The longer the jobs have taken, the less often they are looked at."""
        next_question = self.submitted + QUESTION_SECONDS
        while self.unfinished and not signals:
            age = time.monotonic() - self.submitted
            time.sleep(min(0.1 + age / 50, 1))
            self._read_logs()
            if self.unfinished and time.monotonic() >= next_question:
                self._ask_slurm()
                next_question = time.monotonic() + min(QUESTION_SECONDS + age / 4, 30)

    def cancel(self) -> None:
        if (done := _call("scancel", *self.cluster, self.id)).returncode:
            print(f"slurm.py: cannot cancel job {self.id}: {done.stderr.strip()}", file=sys.stderr)


def run(jobs: Jobs) -> None:
    if missing := [name for name in ("sbatch", "squeue", "scancel") if not shutil.which(name)]:
        raise LaunchError(f"{missing[0]} is not on PATH; run this on a machine that can use Slurm")
    for log in map(jobs.log_of, jobs.numbers):
        log.parent.mkdir(parents=True, exist_ok=True)
        log.unlink(missing_ok=True)  # its last line would pass for this run's
    array = Array(jobs)
    try:
        array.wait()
    finally:
        if array.unfinished:
            array.cancel()


if __name__ == "__main__":
    main(run, __doc__)
