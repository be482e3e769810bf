"""Objects that declare their fields once.

Construction, text and binary I/O, the settings of a prototype or config line, shape checks,
parameter flattening and moves between devices all follow from the declarations. Declaration
order is file order and flattening order; a field declared again in a subclass moves to its new
place.
"""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.errors import NnetError, located, require, unknown
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.stream import Reader, Writer

REQUIRED: Any = ...
MAX_DIM = 1 << 24
MAX_ARRAY_SIZE = 1 << 29

Size = str | int | Callable[[Any], int]
Initialiser = Callable[[Any, tuple[int, ...], "np.random.Generator"], Any]


class Field(NamedTuple):
    codec: Codec[Any]
    token: str | None = None
    """What precedes the value in a file. Neighbouring fields with tokens are read in any order."""
    default: Any = REQUIRED
    """The value when a file or line leaves the field out."""
    key: str | None = None
    """The field's name on a prototype or config line."""
    stored: bool = True
    written: Callable[[Any], object] | None = None
    """Given the object, whether to write the field. Without it, always."""
    old_tokens: Mapping[str, Codec[Any]] = {}
    """Earlier names of the token, each with the codec that turns its value into today's."""
    newline: bool = False
    """Whether a line break follows in the text form."""
    shape: tuple[Size, ...] | None = None
    """An array's size: for each axis a number, an attribute's name or a function of the object."""
    init: Initialiser | None = None
    """Makes the value from the object, the shape and a generator, if the line did not give it."""
    trainable: bool = False
    on_device: bool = False


def field(
    codec: Codec[Any], token: str | None = None, *, default: Any = REQUIRED, **details: Any
) -> Any:
    """Declare a field; see `Field` for the details."""
    return Field(codec, token, default, **details)


class Record:
    """The base of objects with declared fields. `check` guards every way of making one."""

    fields: ClassVar[dict[str, Field]] = {}

    def __init_subclass__(cls) -> None:
        cls.fields = dict(cls.fields)
        for name, value in list(vars(cls).items()):
            cls.fields.pop(name, None)
            if isinstance(value, Field):
                cls.fields[name] = value

    def __init__(self, **values: Any) -> None:
        if strangers := values.keys() - self.fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(strangers)}")
        self._assign(values)
        self._complete()

    def _assign(self, values: Mapping[str, Any]) -> None:
        for name, declared in self.fields.items():
            value = values.get(name, declared.default)
            # Arrays are copied because readers return read-only views.
            setattr(self, name, np.array(value) if isinstance(value, np.ndarray) else value)

    def _complete(self) -> None:
        for name, declared in self.fields.items():
            if getattr(self, name) is REQUIRED:
                raise NnetError(f"{declared.token or declared.key or name} is missing")
        self.check()
        for name, declared in self.fields.items():
            if declared.shape is not None and (value := getattr(self, name)) is not None:
                wanted = self.shape_of(name)
                if value.shape != wanted and (value.size or math.prod(wanted)):
                    raise NnetError(f"{name} has size {_size(value.shape)}, not {_size(wanted)}")

    def check(self) -> None:
        """Refuse values that do not fit together, and derive what follows from them."""

    def shape_of(self, name: str) -> tuple[int, ...]:
        return tuple(
            size(self) if callable(size) else getattr(self, size) if isinstance(size, str) else size
            for size in self.fields[name].shape or ()
        )

    # Prototype and config lines

    @classmethod
    def settings(cls) -> dict[str, str]:
        """The keys that a line may give, each with its field's name."""
        return {declared.key: name for name, declared in cls.fields.items() if declared.key}

    @classmethod
    def initialised(cls, values: Mapping[str, Any], rng: "np.random.Generator") -> Self:
        """A new object from some fields' values; initialisers make the rest, in order."""
        self = cls.__new__(cls)
        self._assign(values)
        for name, declared in cls.fields.items():
            if getattr(self, name) is REQUIRED and not declared.init:
                raise NnetError(f"{declared.key or name} is missing")
        for name, declared in cls.fields.items():
            if declared.init and name not in values:
                shape = self.shape_of(name)
                require(
                    min(shape, default=0) >= 0 and math.prod(shape) <= MAX_ARRAY_SIZE,
                    f"{name} would have size {_size(shape)}; "
                    f"sizes are positive, with at most {MAX_ARRAY_SIZE} elements",
                )
                setattr(self, name, declared.init(self, shape, rng))
        self._complete()
        return self

    # Files

    @classmethod
    def read_values(cls, reader: Reader, ends: Iterable[str] | None = None) -> dict[str, Any]:
        """Read the stored fields. If `ends` is given, any other token after them is refused."""
        values: dict[str, Any] = {}
        tagged: dict[str, tuple[str, Codec[Any]]] = {}

        def read_tagged(followers: Iterable[str] | None) -> None:
            while reader.upcoming() == b"<" and (token := reader.peek_token()) in tagged:
                name, codec = tagged[reader.token()]
                with located(token):
                    values[name] = codec.read(reader)
            if tagged and followers is not None and reader.upcoming() == b"<":
                token = reader.peek_token()
                if token.lower() not in map(str.lower, followers):
                    raise unknown("token", token, [*tagged, *followers])
            tagged.clear()

        for name, declared in cls.fields.items():
            if not declared.stored:
                continue
            if declared.token:
                forms = {declared.token: declared.codec, **declared.old_tokens}
                tagged.update({token: (name, codec) for token, codec in forms.items()})
            else:
                read_tagged(() if declared.shape else None)
                with located(name):
                    values[name] = declared.codec.read(reader)
        read_tagged(ends)
        return values

    def write_values(self, writer: Writer) -> None:
        for name, declared in self.fields.items():
            if not declared.stored or (declared.written and not declared.written(self)):
                continue
            value = getattr(self, name)
            if declared.token:
                writer.token(declared.token)
            declared.codec.write(writer, _on_host(value) if declared.on_device else value)
            if declared.newline:
                writer.text("\n")

    # Arrays

    def parameters(self) -> list[NDArray[Any]]:
        """The trainable arrays themselves, in flattening order."""
        arrays = (getattr(self, name) for name, kind in self.fields.items() if kind.trainable)
        return [array for array in arrays if array is not None]

    def move(self, convert: Callable[[NDArray[Any]], NDArray[Any]]) -> None:
        """Pass each array that computation uses through `convert`, to change device or type."""
        for name, declared in self.fields.items():
            if declared.on_device and (value := getattr(self, name)) is not None:
                setattr(self, name, convert(value))

    def copy(self) -> Self:
        return copy.deepcopy(self)


def _size(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def _on_host(array: Any) -> Any:
    return array.get() if hasattr(array, "get") else array


def flatten(arrays: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """All elements in one host vector, each array row by row."""
    parts = [_on_host(array).ravel() for array in arrays]
    return np.concatenate(parts) if parts else np.zeros(0, np.float32)


def unflatten(vector: NDArray[Any], arrays: list[NDArray[Any]]) -> None:
    """Fill `arrays` in place from a host vector that `flatten` could have made."""
    sizes = [array.size for array in arrays]
    require(len(vector) == sum(sizes), f"expected {sum(sizes)} parameters, got {len(vector)}")
    for array, part in zip(arrays, np.split(vector, np.cumsum(sizes)), strict=False):
        values = np.ascontiguousarray(part.reshape(array.shape), array.dtype)
        if isinstance(array, np.ndarray):
            array[...] = values
        else:
            array.set(values)
