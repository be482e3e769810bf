"""The statistics of one minibatch that the trainers log."""

from collections.abc import Iterator

from pykaldi_nnet.nnet1.component import Trace
from pykaldi_nnet.nnet1.moments import moments
from pykaldi_nnet.nnet1.network import Nnet


def _buffers(nnet: Nnet, traces: list[Trace], backward: bool) -> Iterator[str]:
    """A component with nested networks keeps a list of traces for each as its memo."""
    title, nested_title = ("diff-output", "backpropagate") if backward else ("output", "propagate")
    if traces and not backward:
        yield f"[0] output of <Input> {moments(traces[0].x)}\n"
    previous, summary = None, ""
    for number, (component, trace) in enumerate(zip(nnet, traces, strict=True), 1):
        if (values := trace.dy if backward else trace.y) is None:
            continue  # no derivative is computed below the first component with weights
        if values is not previous:
            previous, summary = values, moments(values)
        yield f"[{number}] {title} of {component.marker}{summary}\n"
        for index, nested in enumerate(component.networks()):
            inner = "".join(_buffers(nested, trace.memo[index], backward))
            yield f"nested_{nested_title} #{index + 1} {{\n{inner}}}\n"


def gradient_lines(nnet: Nnet, traces: list[Trace]) -> str:
    return "".join(
        f"Component {number} : {component.marker}, "
        f"{'' if trace.dy is None else component.info_gradient(trace)}\n"
        for number, (component, trace) in enumerate(zip(nnet, traces, strict=True), 1)
    )


def minibatch_reports(nnet: Nnet, traces: list[Trace], backward: bool) -> Iterator[str]:
    values = "".join(_buffers(nnet, traces, backward=False))
    yield f"\n### FORWARD PROPAGATION BUFFER CONTENT :\n{values}### END FORWARD\n"
    if backward:
        derivatives = "".join(_buffers(nnet, traces, backward=True))
        yield f"\n### BACKWARD PROPAGATION BUFFER CONTENT :\n{derivatives}### END BACKWARD\n"
        yield f"\n### GRADIENT STATS :\n{gradient_lines(nnet, traces)}### END GRADIENT\n"
