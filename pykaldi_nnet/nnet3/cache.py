"""Compiled requests, kept for reuse and exchanged with Kaldi through its cache files."""

import gc
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from typing import Any

from pykaldi_nnet.errors import located
from pykaldi_nnet.io.codec import BOOL, INT, Codec
from pykaldi_nnet.io.files import Filename, is_plain_file, label, read_object, write_object
from pykaldi_nnet.io.stream import Reader, Writer
from pykaldi_nnet.logs import log, verbosity
from pykaldi_nnet.nnet3.compiler import compile_requests
from pykaldi_nnet.nnet3.computation import Computation
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.driver import optimize
from pykaldi_nnet.nnet3.passes.expansion import IrregularError, expand, two_sequence_request
from pykaldi_nnet.nnet3.passes.options import CacheOptions, OptimizeOptions
from pykaldi_nnet.nnet3.request import REQUEST, ComputationRequest

_VERIFYING_VERBOSITY = 3

Entries = list[tuple[ComputationRequest, Computation]]


@contextmanager
def uncollected() -> Iterator[None]:
    """Pause the garbage collector, which would search a compilation's many tuples in vain."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class CachingCompiler:
    """Compiles and optimises requests, and remembers the most recently used. Threads may share it.

    What is compiled depends on the network's structure, and on which learning rates are zero.
    """

    def __init__(
        self, nnet: Nnet, options: OptimizeOptions | None = None, cache: CacheOptions | None = None
    ) -> None:
        self.nnet, self.options = nnet, options or OptimizeOptions()
        self.cache_options = cache or CacheOptions()
        self._computations: OrderedDict[ComputationRequest, Computation] = OrderedDict()
        # Two locks, so that looking up never waits for another thread's compilation.
        self._changing, self._compiling = threading.Lock(), threading.RLock()

    def compile(self, request: ComputationRequest, *, keep: bool = True) -> Computation:
        """Equal requests get the same object for as long as it is cached."""
        if computation := self._find(request):
            return computation
        with self._compiling, uncollected():
            if not keep:
                return self._make(request)
            return self._find(request) or self._insert(request, self._make(request))

    def _find(self, request: ComputationRequest) -> Computation | None:
        with self._changing:
            if computation := self._computations.get(request):
                self._computations.move_to_end(request)
            return computation

    def _insert(self, request: ComputationRequest, computation: Computation) -> Computation:
        with self._changing:
            self._computations[request] = computation
            if len(self._computations) > self.cache_options.cache_capacity:
                self._computations.popitem(last=False)
        return computation

    def _make(self, request: ComputationRequest) -> Computation:
        if self.cache_options.use_shortcut:
            with suppress(IrregularError):
                small, sequences = two_sequence_request(request)
                return expand(self.compile(small), self.nnet, sequences)
        plain, verify = compile_requests(self.nnet, [request]), verbosity(_VERIFYING_VERBOSITY)
        return optimize(plain, self.nnet, self.options, verify=log.isEnabledFor(verify))

    def read(self, filename: Filename, *, missing_ok: bool = True) -> None:
        """Take over a file's computations, unless they were optimised with other options."""
        from pykaldi_nnet.nnet3.passes.checker import check, check_serves

        if missing_ok and is_plain_file(name := os.fspath(filename)) and not os.path.exists(name):
            log.warning("There is no cache %s yet, so requests are compiled afresh", name)
            return
        options, entries = read_object(filename, _CACHE)
        # Kaldi leaves this option out of the comparison too.
        if replace(options, extend_matrices=self.options.extend_matrices) != self.options:
            log.info("Ignoring %s: it was made with other optimisation options", label(filename))
            return
        for number, (request, computation) in enumerate(entries, 1):
            with located(f"{label(filename)}: computation {number} does not fit the network"):
                check(computation, self.nnet)
                check_serves(computation, request, self.nnet)
            self._insert(request, computation)

    def write(self, filename: Filename, *, binary: bool = True) -> None:
        with self._changing:
            entries = list(self._computations.items())
        write_object(filename, _CACHE, (self.options, entries), binary=binary)


def _option_forms() -> list[tuple[str, str, Codec[Any]]]:
    """Each option's name, token and codec. They are declared in the order of the file."""
    return [
        (
            each.name,
            f"<{each.name.title().replace('_', '')}>",
            BOOL if each.default is True else INT,
        )
        for each in fields(OptimizeOptions)
    ]


def _read_cache(reader: Reader) -> tuple[OptimizeOptions, Entries]:
    from pykaldi_nnet.nnet3.computation_files import COMPUTATION

    reader.expect("<NnetOptimizeOptions>")
    values = {
        name: codec.read(reader) for name, token, codec in _option_forms() if reader.accept(token)
    }
    reader.expect("</NnetOptimizeOptions>")
    reader.expect("<ComputationCacheSize>")
    count = reader.count()
    reader.expect("<ComputationCache>")
    entries = [(REQUEST.read(reader), COMPUTATION.read(reader)) for _ in range(count)]
    return OptimizeOptions(**values), entries


def _write_cache(writer: Writer, cache: tuple[OptimizeOptions, Entries]) -> None:
    from pykaldi_nnet.nnet3.computation_files import COMPUTATION

    options, entries = cache
    writer.token("<NnetOptimizeOptions>")
    for name, token, codec in _option_forms():
        writer.token(token)
        codec.write(writer, getattr(options, name))
    writer.token("</NnetOptimizeOptions>")
    writer.token("<ComputationCacheSize>")
    writer.int32(len(entries))
    writer.token("<ComputationCache>")
    for request, computation in entries:
        REQUEST.write(writer, request)
        COMPUTATION.write(writer, computation)


_CACHE = Codec(_read_cache, _write_cache)
