"""What every nnet3 component is. Subclassing registers the type under the class's name."""

import copy
import functools
from dataclasses import dataclass
from enum import IntFlag
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.errors import located, require, shown, unknown
from pykaldi_nnet.io.codec import BOOL, TOKEN, Codec
from pykaldi_nnet.io.fields import MAX_DIM, Record, field
from pykaldi_nnet.io.stream import Reader, Writer
from pykaldi_nnet.matrix.blas import add_scaled
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.matrix.reductions import column_sum
from pykaldi_nnet.nnet3.components import load_all
from pykaldi_nnet.nnet3.config import ConfigLine
from pykaldi_nnet.nnet3.declare import NON_NEGATIVE, option, unless
from pykaldi_nnet.nnet3.indexes import Indexes
from pykaldi_nnet.nnet3.natural_gradient import Preconditioner
from pykaldi_nnet.nnet3.summaries import settings


class Property(IntFlag):
    """What the compiler may assume. Each type has Kaldi's, so computations pass both ways."""

    SIMPLE = 0x1  # output row i depends on input row i, which has the same index
    UPDATABLE = 0x2
    PROPAGATE_IN_PLACE = 0x4
    PROPAGATE_ADDS = 0x8
    REORDERS_INDEXES = 0x10
    BACKPROP_ADDS = 0x20
    BACKPROP_NEEDS_INPUT = 0x40
    BACKPROP_NEEDS_OUTPUT = 0x80
    BACKPROP_IN_PLACE = 0x100
    STORES_STATS = 0x200
    INPUT_CONTIGUOUS = 0x400
    OUTPUT_CONTIGUOUS = 0x800
    USES_MEMO = 0x1000
    RANDOM = 0x2000


class Dependencies(NamedTuple):
    """Output number `rows[i]` uses the input `inputs[i]`, if that can be computed.

    An output can be computed if all its `required` inputs can and, with `needs_any`, at least
    one of its inputs can.
    """

    rows: NDArray[np.intp]
    inputs: Indexes
    required: NDArray[np.bool_]
    needs_any: bool = False


class Precomputed(Record):
    """What a component that is not simple works out once from its rows' indexes.

    Subclassing registers Kaldi's token for it, `<ClassName>`.
    """

    types: ClassVar[dict[str, type["Precomputed"]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.types[cls.__name__] = cls

    def fits(self, component: Any, inputs: int, outputs: int, backward: bool) -> bool:
        """Whether it can serve this many rows, in this direction. One from a file may not."""
        raise NotImplementedError


@dataclass(slots=True)
class Call:
    """The circumstances of one forward or backward call. Components keep none of them."""

    precomputed: Any = None
    rng: Any = None
    """A generator on the arrays' device, for masks."""
    host_rng: Any = None
    """A numpy generator, for `sometimes`."""
    add: bool = True
    """False if the destination of a component that adds is not initialised: it then sets it."""
    memo: Any = None
    """Left by `forward` for `store_stats` and `backward`, under USES_MEMO."""

    def sometimes(self, probability: float) -> bool:
        """Decide, for instance, whether to repair in this minibatch."""
        return bool(self.host_rng.random() < probability)


class Component(Record):
    """Arrays may be column slices of wider ones, unless the properties ask for contiguous ones."""

    types: ClassVar[dict[str, type["Component"]]] = {}
    statistics: ClassVar[tuple[str, ...]] = ()
    """The fields that are sums over the data seen: numbers, or arrays that may still be empty."""

    def __init_subclass__(cls, abstract: bool = False) -> None:
        inherited = (getattr(base, "fields", {}) for base in cls.__bases__)
        cls.fields = {name: kind for fields in inherited for name, kind in fields.items()}
        super().__init_subclass__()
        if not abstract:
            cls.types[cls.__name__] = cls

    @property
    def type(self) -> str:
        return self.__class__.__name__

    @property
    def properties(self) -> Property:
        raise NotImplementedError

    @property
    def input_dim(self) -> int:
        raise NotImplementedError

    @property
    def output_dim(self) -> int:
        raise NotImplementedError

    @classmethod
    def from_config(cls, line: ConfigLine, rng: "np.random.Generator") -> Self:
        """Take this type's settings from the line."""
        given = {
            name: line.take(key, cls.fields[name].codec, None)
            for key, name in cls.settings().items()
        }
        line.finish()
        return cls.initialised({n: value for n, value in given.items() if value is not None}, rng)

    @classmethod
    def read_body(cls, reader: Reader) -> Self:
        """Read what follows the opening token, the closing token included."""
        closing, opening = f"</{cls.__name__}>", f"<{cls.__name__}>"
        self = cls(**cls.read_values(reader, ends=[closing, opening]))
        if not reader.accept(opening):  # which closes some types in old files
            reader.expect(closing)
        self.from_file_form()
        return self

    def from_file_form(self) -> None:
        """After reading: undo `file_form`."""

    def file_form(self) -> dict[str, Any]:
        """What files hold in place of some fields' values, such as averages for sums."""
        return {}

    def write_values(self, writer: Writer) -> None:
        stored = copy.copy(self)
        vars(stored).update(self.file_form())
        Record.write_values(stored, writer)

    def info(self) -> str:
        return f"{self.type}, input-dim={self.input_dim}, output-dim={self.output_dim}"

    def weights(self) -> list[Array]:
        """The parameters, and the fixed arrays that the output depends on."""
        fixed = [
            getattr(self, name)
            for name, declared in self.fields.items()
            if declared.on_device and not declared.trainable and name not in self.statistics
        ]
        return [*self.parameters(), *(array for array in fixed if array is not None)]

    # Which rows: only for components that are not simple

    def dependencies(self, outputs: Indexes) -> Dependencies:
        return Dependencies(np.arange(len(outputs)), outputs, np.ones(len(outputs), bool))

    def reorder(self, inputs: Indexes, outputs: Indexes) -> tuple[Indexes, Indexes]:
        """Under REORDERS_INDEXES: the row orders that it wants, with any blank rows."""
        return inputs, outputs

    def precompute(self, inputs: Indexes, outputs: Indexes, backward: bool) -> Precomputed | None:
        return None

    # Mathematics

    def forward(self, x: Array, y: Array, call: Call) -> None:
        """Fill `y`, or add to it under PROPAGATE_ADDS."""
        raise NotImplementedError

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        """Fill `dx`, or add to it under BACKPROP_ADDS, and add this step's change to `update`.

        `x` and `y` are None unless the properties ask for them. `update` is this component's twin
        in the network that collects changes (it may be the component itself), or None.
        """
        raise NotImplementedError

    # Statistics, and sums of models

    def store_stats(self, x: Array, y: Array, call: Call) -> None:
        """Under STORES_STATS: called after `forward` in training."""

    def zero_stats(self) -> None:
        self._scale_stats(0.0)

    def _scale_stats(self, factor: float) -> None:
        for name in self.statistics:
            value = getattr(self, name)
            if factor == 0 and np.ndim(value):
                value.fill(0)
            else:
                setattr(self, name, value * factor if factor else 0.0)

    def set_test_mode(self, test_mode: bool) -> None:
        """For batch normalisation and the random components."""

    def scale(self, factor: float) -> None:
        """Scale the parameters and statistics. Zero clears them, even if they hold NaN."""
        for array in self.parameters():
            if factor == 0:
                array.fill(0)
            else:
                array *= factor
        self._scale_stats(factor)

    def add(self, factor: float, other: Self) -> None:
        """Add `factor` times the parameters and statistics of `other`."""
        for mine, theirs in zip(self.parameters(), other.parameters(), strict=True):
            add_scaled(mine, theirs, factor)
        for name in self.statistics:
            self.accumulate(name, factor * getattr(other, name))

    def accumulate(self, name: str, amount: Any) -> None:
        """Add to one of the statistics. An empty array stands for zeros."""
        total = getattr(self, name)
        if getattr(total, "size", 1) == 0:
            setattr(self, name, amount.astype(np.float64))
        elif getattr(amount, "size", 1):
            setattr(self, name, total + amount)


class SameDim(Component, abstract=True):
    """The input and the output both have `dim` columns."""

    dim: int

    @property
    def input_dim(self) -> int:
        return self.dim

    @property
    def output_dim(self) -> int:
        return self.dim


def _setting(token: str, key: str, usual: float) -> Any:
    return option(token, key, usual, NON_NEGATIVE, written=unless(key.replace("-", "_"), usual))


class Updatable(Component, abstract=True):
    """`learning_rate` already includes the factor. A gradient takes plain steps of rate 1."""

    learning_rate_factor: float = _setting("<LearningRateFactor>", "learning-rate-factor", 1.0)
    is_gradient: bool = field(
        BOOL, "<IsGradient>", default=False, written=unless("is_gradient", False)
    )
    max_change: float = _setting("<MaxChange>", "max-change", 0.0)
    l2_regularize: float = _setting("<L2Regularize>", "l2-regularize", 0.0)
    learning_rate: float = option("<LearningRate>", "learning-rate", 0.001, NON_NEGATIVE)

    def set_learning_rate(self, rate: float) -> None:
        """As `--learning-rate` does: the component's factor applies."""
        self.learning_rate = rate * self.learning_rate_factor

    def set_as_gradient(self) -> None:
        self.learning_rate, self.is_gradient = 1.0, True

    def new_preconditioners(self) -> tuple[Preconditioner, ...]:
        """Those that the settings ask for."""
        return ()

    @functools.cached_property
    def _preconditioners(self) -> tuple[Preconditioner, ...]:
        return self.new_preconditioners()

    @property
    def preconditioners(self) -> tuple[Preconditioner, ...]:
        """Those to step with: a gradient has none."""
        return () if self.is_gradient else self._preconditioners

    def freeze_natural_gradient(self, frozen: bool) -> None:
        """Stop or resume the updates of any preconditioners."""
        for preconditioner in self.preconditioners:
            preconditioner.frozen = frozen

    def step_vector(self, vector: Array, derivatives: Array, preconditioner: int = 0) -> None:
        """Step a parameter vector, given its derivative in each row."""
        if self.preconditioners:
            total = self.preconditioners[preconditioner].summed(derivatives)
        else:
            total = column_sum(derivatives)
        add_scaled(vector, total, self.learning_rate)

    def info(self) -> str:
        factor = self.learning_rate_factor
        return super().info() + settings(
            learning_rate=self.learning_rate,
            is_gradient=self.is_gradient or None,
            l2_regularize=self.l2_regularize or None,
            learning_rate_factor=None if factor == 1 else factor,
            max_change=self.max_change or None,
        )


def _named(kind: str, name: str, types: dict[str, Any]) -> Any:
    load_all()
    if name not in types:
        raise unknown(kind, name, types)
    return types[name]


def _opening_token(reader: Reader) -> str:
    token = reader.token()
    require(token[0] + token[-1] == "<>", f"expected a <Type> token, found {shown(token)}")
    return token[1:-1]


def _checked(component: Component) -> Component:
    require(
        0 < component.input_dim <= MAX_DIM and 0 < component.output_dim <= MAX_DIM,
        f"dimensions run from 1 to {MAX_DIM}, "
        f"but the input has {component.input_dim} and the output {component.output_dim}",
    )
    return component


def component_from_config(line: ConfigLine, rng: "np.random.Generator") -> Component:
    """Initialise a component from a line's `type=` and the settings not yet taken."""
    kind = _named("component type", line.take("type", TOKEN), Component.types)
    with located(kind.__name__):
        return _checked(kind.from_config(line, rng))


def _read_component(reader: Reader) -> Component:
    kind = _named("component type", _opening_token(reader), Component.types)
    with located(kind.__name__):
        return _checked(kind.read_body(reader))


def _read_precomputed(reader: Reader) -> Precomputed:
    kind = _named("kind of precomputed indexes", _opening_token(reader), Precomputed.types)
    precomputed: Precomputed = kind(**kind.read_values(reader))
    reader.expect(f"</{kind.__name__}>")
    return precomputed


def _write_tagged(writer: Writer, record: Record) -> None:
    writer.token(f"<{type(record).__name__}>")
    record.write_values(writer)
    writer.token(f"</{type(record).__name__}>")


COMPONENT: Codec[Component] = Codec(_read_component, _write_tagged)
PRECOMPUTED: Codec[Precomputed] = Codec(_read_precomputed, _write_tagged)
