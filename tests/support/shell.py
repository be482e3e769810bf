"""Running command lines, with our tools or with Kaldi's."""

import json
import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
ROOT = TESTS.parent
KALDI = os.environ.get("KALDI_PREFIX") and os.path.abspath(os.environ["KALDI_PREFIX"])


@dataclass
class Result:
    status: int
    out: str
    err: str


def run_shell(command, folder, paths, status=0, **env):
    """Run with `paths` first on PATH. The exit status must be `status`, unless that is None."""
    path = os.pathsep.join(map(str, [*paths, os.environ["PATH"]]))
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", command],
        cwd=folder,
        env={**os.environ, "PATH": path, "LC_ALL": "C", **env},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=600,
    )
    result = Result(
        done.returncode, *(s.decode(errors="replace") for s in (done.stdout, done.stderr))
    )
    assert status in (None, result.status), f"{command}\nexit {result.status}\n{result.err[-3000:]}"
    return result


class Ours:
    def __init__(self, folder, **env):
        self.folder, self.env = folder, env

    def __call__(self, command, status=0, **env):
        paths = [ROOT / "bin", Path(sys.executable).parent]
        return run_shell(command, self.folder, paths, status, **self.env | env)

    def refuses(self, command, *mentions, status=255):
        """The command fails with one error line that has each of `mentions`."""
        err = self(command, status).err
        errors = [line for line in err.splitlines() if line.startswith("ERROR")]
        assert len(errors) == 1 and "Traceback" not in err and "internal error" not in err, err
        for mention in mentions:
            assert mention in errors[0]


def build_probes(command):
    """Compile the programs of tests/probes that `command` calls, against Kaldi's libraries."""
    folder = Path(KALDI) / "probes"
    folder.mkdir(exist_ok=True)
    for source in (TESTS / "probes").glob("*.cc"):
        program = folder / source.stem
        if source.stem in command and (
            not program.exists() or program.stat().st_mtime < source.stat().st_mtime
        ):
            partial = f"{program}.{os.getpid()}"
            subprocess.run([TESTS / "probes" / "link-kaldi", KALDI, source, partial], check=True)
            os.replace(partial, program)
    return folder


class Kaldi:
    """Runs Kaldi's tools if KALDI_PREFIX is set, and otherwise replays what they once did.

    A recording holds each call's command, result, and the files that it made or changed.
    """

    def __init__(self, folder, recording, record):
        self.folder, self.recording, self.record = folder, recording, record
        self.calls = 0
        self.members = {}

    def _files(self):
        files = (path for path in sorted(self.folder.rglob("*")) if path.is_file())
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in files}

    def __call__(self, command, status=0):
        self.calls += 1
        if not KALDI:
            return self._replay(command)
        before = self._files() if self.record else {}
        result = run_shell(command, self.folder, [f"{KALDI}/bin", build_probes(command)], status)
        if self.record:
            log = result.err.replace(str(Path(KALDI)), "KALDI")
            call = {"command": command, "result": [result.status, result.out, log]}
            self.members[f"{self.calls}.json"] = json.dumps(call).encode()
            for name, data in self._files().items():
                if before.get(name) != data:
                    self.members[f"{self.calls}/{name}"] = data
        return result

    def _replay(self, command):
        assert self.recording.exists(), "no recording of Kaldi for this test: run `make recordings`"
        with zipfile.ZipFile(self.recording) as archive:
            call = json.loads(archive.read(f"{self.calls}.json"))
            assert call["command"] == command, "the recording is stale: run `make recordings`"
            for member in archive.namelist():
                if member.startswith(f"{self.calls}/"):
                    path = self.folder / member.partition("/")[2]
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(archive.read(member))
        return Result(*call["result"])

    def save(self):
        if self.members:
            self.recording.parent.mkdir(parents=True, exist_ok=True)
            with zipfile.ZipFile(self.recording, "w") as archive:
                for name, data in self.members.items():
                    archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
