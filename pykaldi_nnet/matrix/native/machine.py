"""From LLVM's language to machine code, which like Python's bytecode is kept on disk."""

import functools
import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar

import llvmlite
import llvmlite.binding as llvm

P = ParamSpec("P")
T = TypeVar("T")

_DIGEST = 16  # bytes
_compiling = threading.RLock()


def once(make: Callable[P, T]) -> Callable[P, T]:
    """`functools.cache`, where a second thread waits for the first one's result."""
    made = functools.cache(make)

    @functools.cache
    def locked(*arguments: Any) -> T:
        with _compiling:
            return made(*arguments)

    return locked  # type: ignore[return-value]


class Host(NamedTuple):
    machine: Any
    engine: Any
    identity: str
    """All that the code depends on, beside its source."""
    lanes: int
    """The floats in a register, or 0 on a processor that nothing here was made for."""

    @property
    def masks(self) -> bool:
        """Whether masked loads and stores are as quick as plain ones."""
        return self.lanes == 16


@once
def host() -> Host:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name = llvm.get_process_triple(), llvm.get_host_cpu_name()
    features = llvm.get_host_cpu_features().flatten()
    present = set(features.split(","))
    lanes = 16 if "+avx512f" in present else 8 if {"+avx2", "+fma"} <= present else 0
    target = llvm.Target.from_triple(triple)
    machine = target.create_target_machine(name, features, opt=1, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    return Host(machine, engine, f"{llvmlite.__version__} {triple} {name} {features}", lanes)


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_DIGEST).digest()


def _compiled(source: str) -> bytes:
    module = llvm.parse_assembly(source)
    module.verify()
    code: bytes = host().machine.emit_object(module)
    return code


def _kept(name: str, source: str) -> bytes:
    """A file begins with a digest of the rest, so that a damaged one is replaced and never run."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if not (path := Path(caches, "pykaldi-nnet", name)).is_absolute():
        return _compiled(source)
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST] == _digest(stored[_DIGEST:]):
            return stored[_DIGEST:]
    code = _compiled(source)
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.write_bytes(_digest(code) + code)
    return code


@once
def load(declarations: str, definition: str) -> int:
    """The address of a function, which lasts as long as the process.

    `definition` is what follows the function's name.
    """
    name = "f" + _digest(f"{host().identity}{definition}".encode()).hex()
    code = _kept(name, f"{declarations}\ndefine void @{name}{definition}")
    engine = host().engine
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address: int = engine.get_function_address(name)
    return address
