"""The command line. Every launcher calls `main`, which loads only the tool it was named after."""

import gc
import importlib
import os
import signal
import sys
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from pykaldi_nnet.cli.tool import Tool

_TOOLS = "pykaldi_nnet.cli.tools"


def tool_names() -> list[str]:
    modules = os.listdir(os.path.join(os.path.dirname(__file__), "tools"))
    return sorted(name[:-3].replace("_", "-") for name in modules if name[0].isalpha())


def load_tool(name: str) -> "Tool":
    """The tool `a-b` is the function `a_b` in the module `tools/a_b.py`."""
    identifier = name.replace("-", "_")
    tool: Tool = getattr(importlib.import_module(f"{_TOOLS}.{identifier}"), identifier)
    return tool


def _keep_freed_memory() -> None:
    """Have glibc reuse large blocks; by default each minibatch would fault its pages in anew.

    The first stretch of that heap gets huge pages, which keep weights evenly spread in the cache.
    """
    if sys.platform != "linux":
        return
    import ctypes

    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        trim_threshold, most_mappings, most_heaps, huge_pages, block = -1, -4, -8, 14, 1 << 25
        for setting in (trim_threshold, 32 * block), (most_mappings, 0), (most_heaps, 1):
            libc.mallopt(*setting)
        libc.malloc.restype = ctypes.c_void_p
        blocks = [libc.malloc(block - (1 << 16)) for _ in range(6)]
        if all(blocks):
            start = min(blocks) & -os.sysconf("SC_PAGESIZE")
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(max(blocks) - start), huge_pages)
        for address in blocks:
            libc.free(ctypes.c_void_p(address))


def _terminate(number: int, _: object) -> NoReturn:
    raise SystemExit(128 + number)  # unwinds, so that partial files and child processes go


def main() -> NoReturn:
    name = os.path.basename(sys.argv[0])
    if name not in tool_names():
        sys.exit("usage: python -m pykaldi_nnet TOOL ...\n\n  " + "\n  ".join(tool_names()))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _terminate)
    _keep_freed_memory()
    # Idle BLAS threads spin for 2^16 cycles, not 2^28: they would take cores from other work.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    gc.disable()  # imports make no garbage, and collecting during them is a tenth of their time
    tool = load_tool(name)
    gc.freeze()
    gc.enable()
    try:
        status = tool.run(sys.argv[1:])
    except SystemExit as stop:
        status = int(stop.code or 0)
    gc.collect()  # closes abandoned tables, which ends their commands
    sys.stderr.flush()
    if 128 < status < 128 + signal.NSIG:  # die of the signal, as shells and parents expect
        signal.signal(status - 128, signal.SIG_DFL)
        signal.raise_signal(status - 128)
    os._exit(status)  # all output is flushed; tearing down the interpreter would only add time
