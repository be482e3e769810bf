"""Networks inside a component: how files and prototypes give them, to a limited depth."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from pykaldi_nnet.errors import located, require
from pykaldi_nnet.io.codec import TOKEN, Codec
from pykaldi_nnet.io.stream import Reader, Writer
from pykaldi_nnet.nnet1 import network  # which imports this module: use it only in functions
from pykaldi_nnet.nnet1.declare import proto_only
from pykaldi_nnet.nnet1.layout import laid_out

if TYPE_CHECKING:
    from pykaldi_nnet.nnet1.network import Nnet

MAX_NESTING = 16

_depth = ContextVar("depth", default=0)


@contextmanager
def _inside() -> Iterator[None]:
    require(_depth.get() < MAX_NESTING, f"networks are nested more than {MAX_NESTING} deep")
    outside = _depth.set(_depth.get() + 1)
    try:
        yield
    finally:
        _depth.reset(outside)


def load_nested(model: str, prototype: str, rng: "np.random.Generator") -> "Nnet":
    """The network in the file `model` if that is given, or else a new one from `prototype`."""
    with _inside():
        return network.Nnet.read(model) if model else network.Nnet.from_prototype(prototype, rng)


def _read_network(reader: Reader) -> "Nnet":
    with _inside():
        return network.NNET.read(reader)


NETWORK = Codec(_read_network, lambda writer, nnet: network.NNET.write(writer, nnet))
NETWORK_BELOW = laid_out(NETWORK, before="\n")


def numbered_networks(token: str, end: str = "") -> "Codec[list[Nnet]]":
    """A count, then `token`, a number and a network for each."""

    def read(reader: Reader) -> "list[Nnet]":
        networks = []
        for number in range(1, reader.count() + 1):
            with located(f"network {number}"):
                reader.expect(token)
                reader.int32()
                networks.append(NETWORK_BELOW.read(reader))
        if end:
            reader.expect(end)
        return networks

    def write(writer: Writer, networks: "list[Nnet]") -> None:
        writer.int32(len(networks))
        writer.text("\n")
        for number, nnet in enumerate(networks, 1):
            writer.token(token)
            writer.int32(number)
            NETWORK_BELOW.write(writer, nnet)
        if end:
            writer.token(end)

    return Codec(read, write)


def file_setting(key: str) -> Any:
    return proto_only(key, default="", codec=TOKEN)


def file_list_setting(key: str) -> Any:
    """A setting that lists files up to a closing tag or the end of the line."""

    def read(reader: Reader) -> Any:
        return tuple(takewhile(lambda word: not word.startswith("</"), iter(reader.word, "")))

    return proto_only(key, default=(), codec=Codec(read, TOKEN.write))
