"""The manual's examples, and what using the package does to a process."""

import re
import subprocess
import sys
from pathlib import Path

from threadpoolctl import threadpool_limits

import pykaldi_nnet as pk
from pykaldi_nnet.threads import blas_threads
from tests.api.networks import make_model
from tests.support.data import randn
from tests.support.shell import ROOT

PAGE = (ROOT / "docs" / "python-api.md").read_text()
EXAMPLES = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))

_STATE = """
import gc, logging, os, signal, numpy, threadpoolctl
def state():
    logger = logging.getLogger("pykaldi_nnet")
    return (
        numpy.geterr(), numpy.getbufsize(), threadpoolctl.threadpool_info(), dict(os.environ),
        [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE)],
        logging.root.handlers[:], logger.handlers[:], logger.level, gc.get_freeze_count(),
    )
before = state()
"""


def python(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_examples_run_silently_and_leave_the_process_as_it_was():
    Path("recipes").symlink_to(ROOT / "recipes")
    assert python(f"{_STATE}\n{EXAMPLES}\nassert state() == before") == ""


def test_blas_gets_its_threads_back():
    model = make_model("tdnn")
    with threadpool_limits(2):
        model.compute_many([randn(0, 9000, 3)])
        assert blas_threads() == 2


def test_importing_the_package_imports_nothing_else():
    program = "import sys; old = {*sys.modules}; import pykaldi_nnet; print({*sys.modules} - old)"
    assert python(program) == "{'pykaldi_nnet'}\n"


def test_every_public_name_is_in_the_manual():
    classes = pk.Model, pk.Stream, pk.Trainer, pk.TableReader, pk.TableLookup, pk.TableWriter
    names = {name for each in classes for name in dir(each) if not name.startswith("_")}
    assert (names | {getattr(pk, name).__name__ for name in pk.__all__}) - set(
        re.findall(r"\w+", PAGE)
    ) == set()
    assert set(pk.__all__) < set(dir(pk)) and not hasattr(pk, "Nnet")
