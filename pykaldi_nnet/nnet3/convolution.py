"""The shape of a time-height convolution, and its plan for one grid of frames."""

import functools
from typing import Any, NamedTuple

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import INT_VECTOR
from pykaldi_nnet.io.codec import INT, Codec
from pykaldi_nnet.io.fields import MAX_DIM, Record, field
from pykaldi_nnet.io.pairs import INT_PAIRS
from pykaldi_nnet.io.stream import Reader, Writer
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.matrix.windows import Convolution, Tap
from pykaldi_nnet.nnet3.declare import COUNT
from pykaldi_nnet.nnet3.indexes import Indexes
from pykaldi_nnet.nnet3.time_grid import Grid, Times, check_reach, images_of


def _enclosed(kind: type[Record], name: str) -> Codec[Any]:
    def read(reader: Reader) -> Record:
        reader.expect(f"<{name}>")
        record = kind(**kind.read_values(reader, ends=[f"</{name}>"]))
        reader.expect(f"</{name}>")
        return record

    def write(writer: Writer, record: Record) -> None:
        writer.token(f"<{name}>")
        record.write_values(writer)
        writer.token(f"</{name}>")

    return Codec(read, write)


class Step(NamedTuple):
    """The filter's offsets that read the same input row."""

    time_shift: int
    first_column: int
    height_map: Array
    """For each output height and each of these offsets, the input height or -1."""


def _read_step(reader: Reader) -> Step:
    values = []
    for token, codec in _STEP_FIELDS:
        reader.expect(token)
        values.append(codec.read(reader))
    return Step(*values)


def _write_steps(writer: Writer, steps: list[Step]) -> None:
    writer.int32(len(steps))
    for step in steps:
        for (token, codec), value in zip(_STEP_FIELDS, step, strict=True):
            writer.token(token)
            codec.write(writer, value)


_STEP_FIELDS: list[tuple[str, Codec[Any]]] = [
    ("<TimeShift>", INT),
    ("<ParamsStartCol>", INT),
    ("<HeightMap>", INT_VECTOR),
]
_STEPS = Codec(lambda reader: [_read_step(reader) for _ in range(reader.count())], _write_steps)


def _tap(shift: int, heights: Array) -> Tap:
    targets = np.flatnonzero(heights >= 0)
    sources = heights[targets]
    step = int(sources[1] - sources[0]) if len(targets) > 1 else 1
    require(
        len(targets)
        and step > 0
        and (np.diff([targets, sources]) == np.array([[1], [step]])).all(),
        "the height map of a convolution is not evenly spaced",
    )
    first, last = targets[[0, -1]].tolist()
    return Tap(shift, slice(first, last + 1), slice(int(sources[0]), int(sources[-1]) + 1, step))


class Plan(Record):
    """Interleaved input frames count as one frame, that many times as high."""

    filters_in: int = field(COUNT, "<NumFiltersInOut>")
    filters_out: int = field(COUNT)
    height_in: int = field(COUNT, "<HeightInOut>")
    height_out: int = field(COUNT)
    times_in: int = field(COUNT, "<NumTInOut>")
    times_out: int = field(COUNT)
    images: int = field(COUNT, "<NumImages>")
    scratch_rows: int = field(INT, "<TempRowsCols>")
    scratch_columns: int = field(INT)
    steps: list[Step] = field(_STEPS, "<NumSteps>")

    def check(self) -> None:
        for shift, _, heights in self.steps:
            require(
                0 <= shift <= self.times_in - self.times_out
                and len(heights) % self.height_out == 0
                and (heights < self.height_in).all(),
                "a step of a convolution reaches outside its input",
            )

    @functools.cached_property
    def convolution(self) -> Convolution:
        taps = [
            _tap(step.time_shift * self.images, heights)
            for step in self.steps
            for heights in step.height_map.reshape(self.height_out, -1).T
        ]
        # Kaldi's scratch rows hold one step's patches; ours hold those of all steps.
        rows = self.scratch_rows or self.times_out * self.images
        return Convolution(taps, rows // len(self.steps))

    def input_view(self, x: Array) -> Array:
        return x.reshape(self.times_in * self.images, self.height_in, self.filters_in)

    def output_view(self, y: Array) -> Array:
        return y.reshape(len(y), self.height_out, self.filters_out)


class Filter(Record):
    """Output (t, h) reads the inputs (t + dt, h · `subsampling` + dh) for each offset (dt, dh).

    Heights out of range count as zeros, and so do missing frames whose dt is not required.
    """

    filters_in: int = field(COUNT, "<NumFiltersIn>")
    filters_out: int = field(COUNT, "<NumFiltersOut>")
    height_in: int = field(COUNT, "<HeightIn>")
    height_out: int = field(COUNT, "<HeightOut>")
    subsampling: int = field(COUNT, "<HeightSubsampleOut>")
    offsets: Array = field(INT_PAIRS, "<Offsets>")
    required_times: Array = field(INT_VECTOR, "<RequiredTimeOffsets>")

    def check(self) -> None:
        pairs = list(map(tuple, self.offsets.tolist()))
        require(pairs and pairs == sorted(set(pairs)), "the offsets must be distinct and in order")
        self.times, required = sorted({time for time, _ in pairs}), self.required_times.tolist()
        check_reach(*self.times)
        require(
            required and required == sorted(set(required) & set(self.times)),
            "required-time-offsets must be some of the time offsets, distinct and in order",
        )
        require(self.height_out * len(pairs) <= MAX_DIM, "the filter and the output are too large")
        valid: Any = self.heights() >= 0
        for (time, height), used in zip(pairs, valid.any(axis=0), strict=True):
            require(used, f"the offset {time},{height} never falls inside height-in")
        fed = valid[:, np.isin(self.offsets[:, 0], required)].any(axis=1)
        require(fed.all(), f"output height {fed.argmin()} has no input at a required time offset")

    def heights(self) -> Array:
        """For each output height and offset, the input height or -1."""
        heights = np.arange(self.height_out)[:, None] * self.subsampling + self.offsets[:, 1]
        return np.where((heights >= 0) & (heights < self.height_in), heights, -1)

    def grid(self, inputs: Indexes, outputs: Indexes) -> Grid:
        """It has room for every offset, whether or not that input is there."""
        times, (first, *_), last = Times.of(outputs), self.times, self.times[-1]
        step = int(np.gcd.reduce([times.step, *np.diff(self.times)]))
        padded = Times.between(times.start + first, times.last + last, step)
        return Grid.interleaved(len(images_of(inputs)), padded, times)

    def plan(self, grid: Grid, megabytes: float) -> Plan:
        shifts, places = np.array([grid.locate(time) for time in self.offsets[:, 0].tolist()]).T
        heights, height_in = self.heights(), self.height_in * grid.interleave
        heights = np.where(heights < 0, -1, heights + places * self.height_in).astype(np.int32)
        steps = [
            Step(
                shift,
                int((shifts < shift).sum()) * self.filters_in,
                heights[:, shifts == shift].ravel(),
            )
            for shift in sorted(set(shifts.tolist()))
        ]
        copied = [s.height_map for s in steps if not np.array_equal(s.height_map, range(height_in))]
        columns = max(map(len, copied), default=0) * self.filters_in
        pieces = int(1 + 4e-6 * grid.outputs.size * grid.images * columns / megabytes)
        return Plan(
            filters_in=self.filters_in,
            filters_out=self.filters_out,
            height_in=height_in,
            height_out=self.height_out,
            times_in=grid.inputs.size // grid.interleave,
            times_out=grid.outputs.size,
            images=grid.images,
            scratch_rows=-(-grid.outputs.size // pieces) * grid.images if columns else 0,
            scratch_columns=columns,
            steps=steps,
        )


FILTER, PLAN = _enclosed(Filter, "ConvolutionModel"), _enclosed(Plan, "ConvComputation")
