"""Running computations on a network.

    executor = Executor(nnet, device, update=gradient, stats=nnet)
    computer = executor.start(computation)
    y = computer.run({"input": x})["output"]
    dx = computer.run({"output": dy}).get("input")

A computation is scheduled and bound on its first start. After that a run is a flat list of calls
on fixed arrays. All computations of one thread share one arena, so only the latest may be run.
"""

import functools
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from pykaldi_nnet.errors import NnetError, require
from pykaldi_nnet.logs import log, verbosity
from pykaldi_nnet.matrix import native
from pykaldi_nnet.matrix.device import CPU, Array, Device, seeded
from pykaldi_nnet.matrix.graphs import replays
from pykaldi_nnet.nnet3.component import Call, Component, Property
from pykaldi_nnet.nnet3.computation import Command, Computation, Op
from pykaldi_nnet.nnet3.execution.memory import Arena, View
from pykaldi_nnet.nnet3.execution.moves import Action
from pykaldi_nnet.nnet3.execution.replay import Bound, on_tape, with_graphs
from pykaldi_nnet.nnet3.execution.schedule import Schedule, Step, schedule
from pykaldi_nnet.nnet3.network import Nnet

_DEBUG_VERBOSITY = 5
_RECORDED_FROM = 1 << 18  # weights; a smaller network need not load the compiler


@dataclass(frozen=True)
class ComputeOptions:
    """The `--computation.*` group."""

    debug: Annotated[bool, "Log each command with its time and the size of its result"] = False


class _Stage(NamedTuple):
    inputs: dict[str, Array]
    steps: list[Callable[[], None]]
    outputs: dict[str, Array]


class Computer:
    """A computation under way. Its arrays are overwritten by the next `run` or `start`."""

    def __init__(self, stages: list[_Stage], loop_start: int | None, device: Device) -> None:
        self._stages, self._loop_start, self._device = stages, loop_start, device
        self._next: int | None = 0

    @property
    def finished(self) -> bool:
        return self._next is None

    @property
    def _stage(self) -> _Stage:
        if self._next is None:
            raise NnetError("the computation has already finished")
        return self._stages[self._next]

    @property
    def inputs(self) -> dict[str, Array]:
        """Where the next run reads its inputs. Filling one and passing it on saves a copy."""
        return self._stage.inputs

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run up to the next outputs. Inputs that it has no use for are ignored.

        Going forward, it takes features and gives outputs. Going backward, it takes derivatives
        by the name of their output, and gives derivatives by the name of their input.
        """
        stage = self._stage
        for name, array in stage.inputs.items():
            if (given := inputs.get(name)) is None:
                raise NnetError(f"the computation needs a matrix for {name}, but got none")
            if given.shape != array.shape:
                sizes = (" x ".join(map(str, each.shape)) for each in (array, given))
                raise NnetError(f"the computation needs {' but got '.join(sizes)} for {name}")
            if given is not array:
                array[...] = self._device.put(given)
        for step in stage.steps:
            step()
        following = (self._next or 0) + 1
        self._next = following if following < len(self._stages) else self._loop_start
        return dict(stage.outputs)


class _Workspace(threading.local):
    def __init__(self) -> None:
        self.arena: Arena | None = None
        self.bound: WeakKeyDictionary[Computation, tuple[list[_Stage], list[Call]]]
        self.bound = WeakKeyDictionary()


def _weights(nnet: Nnet) -> int:
    products = (each for each in nnet.components if hasattr(each, "linear_params"))
    return sum(each.linear_params.size for each in products)


class Executor:
    """Backward passes add the change of the parameters to `update`; statistics go to `stats`.

    The networks must be on `device` already, and keep their component objects. Threads may share
    an executor that changes no network. As in Kaldi, matrices are compressed only on a GPU.
    With `constant`, the caller promises that the network will not change.
    """

    def __init__(
        self,
        nnet: Nnet,
        device: Device = CPU,
        *,
        update: Nnet | None = None,
        stats: Nnet | None = None,
        seed: int = 0,
        dtype: DTypeLike = np.float32,
        debug: bool = False,
        constant: bool = False,
    ) -> None:
        self.nnet, self.device, self.update, self.stats = nnet, device, update, stats
        self.dtype = dtype
        self.debug = debug or log.isEnabledFor(verbosity(_DEBUG_VERBOSITY))
        large = constant and not device.is_gpu and _weights(nnet) >= _RECORDED_FROM
        self.records = large and native.available()
        self._schedules: WeakKeyDictionary[Computation, Schedule] = WeakKeyDictionary()
        self._scheduling = threading.Lock()
        self._workspace = _Workspace()
        self.seed(seed)

    def seed(self, seed: int) -> None:
        """Restart the random numbers, as of the next `start`."""
        self.rng, self.host_rng = seeded(seed, self.device.xp), seeded(seed + 1)

    def schedule(self, computation: Computation) -> Schedule:
        with self._scheduling:
            if computation not in self._schedules:
                self._schedules[computation] = schedule(computation, self.nnet, self.device.is_gpu)
            return self._schedules[computation]

    def start(self, computation: Computation) -> Computer:
        plan, space = self.schedule(computation), self._workspace
        if space.arena is None or space.arena.size < plan.size:
            space.bound.clear()
            space.arena = None  # the old one goes before the new one comes
            space.arena = Arena(plan.size, self.device, self.dtype)
        if computation not in space.bound:
            binder = _Binder(self, computation, space.arena)
            space.bound[computation] = binder.stages(plan), binder.calls
        stages, calls = space.bound[computation]
        if calls and calls[0].rng is not self.rng:
            for call in calls:
                call.rng, call.host_rng = self.rng, self.host_rng
        return Computer(stages, plan.loop_start, self.device)


def _forward(
    component: Component, x: Array, y: Array, call: Call, stats: Component | None, keep: bool
) -> None:
    component.forward(x, y, call)
    if stats:
        stats.store_stats(x, y, call)
    if not keep:
        call.memo = None


def _with_memo(backward: Callable[[], None], call: Call, forward_call: Call) -> None:
    call.memo, forward_call.memo = forward_call.memo, None
    backward()
    call.memo = None


def _logged(step: Callable[[], None], text: str, result: Array | None) -> None:
    start = time.perf_counter()
    step()
    size = "" if result is None else f"rms {float((result * result).mean()) ** 0.5:g}"
    log.info("%s\t|\t%s\t|\t time: %g secs", text, size, time.perf_counter() - start)


class _Binder:
    """Gives the steps of a schedule their arrays and components."""

    def __init__(self, executor: Executor, computation: Computation, arena: Arena) -> None:
        self.executor, self.computation, self.arena = executor, computation, arena
        self.arrays: dict[View, Array] = {}
        self.calls: list[Call] = []
        self.memos: dict[int, Call] = {}
        self.properties = [component.properties for component in executor.nnet.components]

    def stages(self, plan: Schedule) -> list[_Stage]:
        return [
            _Stage(
                {name: self.value(view) for name, view in stage.inputs.items()},
                self.steps(stage.steps),
                {name: self.value(view) for name, view in stage.outputs.items()},
            )
            for stage in plan.stages
        ]

    def steps(self, steps: list[Step]) -> list[Callable[[], None]]:
        if self.executor.debug:
            return list(map(self.logged_step, steps))
        bound, xp = list(map(self.step, steps)), self.executor.device.xp
        if replays(xp):
            return with_graphs(bound, xp)
        return on_tape(bound) if self.executor.records else [step.run for step in bound]

    def value(self, argument: Any) -> Any:
        """Equal views give the same object, by which components know that they work in place."""
        if isinstance(argument, View):
            if (array := self.arrays.get(argument)) is None:
                array = self.arrays[argument] = self.arena.array(argument)
            return array
        return self.executor.device.put(argument) if isinstance(argument, np.ndarray) else argument

    def step(self, step: Step) -> Bound:
        arguments = [self.value(argument) for argument in step.work.arguments]
        if isinstance(step.work, Action):
            return Bound(functools.partial(step.work.function, *arguments))
        command = self.computation.commands[step.position]
        call = Call(self.computation.precomputed[command.precomputed].data, add=step.work.add)
        self.calls.append(call)
        bind = self.forward if command.op == Op.PROPAGATE else self.backward
        return bind(command, call, arguments)

    def forward(self, command: Command, call: Call, arguments: list[Any]) -> Bound:
        (y, x), number = arguments, command.component
        component, stats = self.executor.nnet.components[number], self.executor.stats
        if command.memo > 0:
            self.memos[command.memo] = call
        twin = stats.components[number] if stats and command.store_stats > 0 else None
        if twin or Property.USES_MEMO in self.properties[number]:
            step = functools.partial(_forward, component, x, y, call, twin, command.memo > 0)
        else:
            step = functools.partial(component.forward, x, y, call)
        return Bound(step, component, twin, memo=command.memo > 0)

    def backward(self, command: Command, call: Call, arguments: list[Any]) -> Bound:
        (dx, x, y, dy), number, executor = arguments, command.component, self.executor
        changed = executor.stats if command.op == Op.BACKPROP else None
        if command.op == Op.BACKPROP and Property.UPDATABLE in self.properties[number]:
            changed = executor.update if self.computation.need_model_derivative else None
        twin = changed.components[number] if changed else None
        component = executor.nnet.components[number]
        step = functools.partial(component.backward, x, y, dy, dx, twin, call)
        if command.memo > 0:
            require(command.memo in self.memos, f"no forward command leaves memo {command.memo}")
            step = functools.partial(_with_memo, step, call, self.memos[command.memo])
        return Bound(step, component, twin, backward=True, memo=command.memo > 0)

    @functools.cached_property
    def texts(self) -> list[str]:
        from pykaldi_nnet.nnet3.printing import format_commands, format_preamble

        log.info("%s", format_preamble(self.computation, self.executor.nnet))
        return format_commands(self.computation, self.executor.nnet)

    def logged_step(self, step: Step) -> Callable[[], None]:
        result = self.value(step.work.arguments[0])
        return functools.partial(_logged, self.step(step).run, self.texts[step.position], result)
