"""The arithmetic that a workload needs: two operations for each multiply-add with a weight.

Training takes three products for each of the forward pass. Natural gradient is not counted, nor
the context that a forward tool may compute again for each chunk.
"""

from benchmarks.inputs import Inputs, example_shapes
from benchmarks.workloads import WORKLOADS
from pykaldi_nnet.nnet1.component import Reach
from pykaldi_nnet.nnet1.components.convolution import ConvolutionalComponent
from pykaldi_nnet.nnet1.components.generative import Rbm
from pykaldi_nnet.nnet1.network import Nnet as Nnet1
from pykaldi_nnet.nnet3.compiler import compile_requests
from pykaldi_nnet.nnet3.compiler.context import simple_context
from pykaldi_nnet.nnet3.compiler.costs import operation_count
from pykaldi_nnet.nnet3.compiler.debugging import RequestOptions
from pykaldi_nnet.nnet3.network import Nnet as Nnet3


def _nnet1(nnet: Nnet1, training: bool) -> float:
    if isinstance(rbm := nnet.components[0], Rbm):
        return 5 * 2 * rbm.weights.size  # three passes and two sets of statistics
    weights = [
        sum(array.size for array in Nnet1([layer]).parameters() if array.ndim == 2)
        * (layer.geometry.patches if isinstance(layer, ConvolutionalComponent) else 1)
        for layer in nnet
    ]
    if not training:
        return 2 * sum(weights)
    first = nnet.components[0]  # the derivative by its input is not needed
    recurs = first.reach is Reach.STREAM
    return 6 * sum(weights) - (0 if recurs else 2 * weights[0])


def _nnet3(nnet: Nnet3, wanted: RequestOptions) -> int:
    return operation_count(compile_requests(nnet, [wanted.request(nnet)]), nnet)


def operations_per_frame(workload: str, inputs: Inputs) -> float:
    (network, work), command = workload.split("-"), WORKLOADS[workload][1]
    if f"{network}.nnet" in command:
        return _nnet1(Nnet1.read(inputs.path(f"{network}.nnet")), work != "forward")
    nnet = Nnet3.read(inputs.path(f"{network}.raw"))
    if work == "train":
        frames, left, right, _ = example_shapes(inputs.size)[network]
        least_left, least_right = simple_context(nnet)
        wanted = RequestOptions(
            frames,
            extra_left_context=left - least_left,
            extra_right_context=right - least_right,
            model_derivative=True,
        )
        return _nnet3(nnet, wanted) / frames
    step = 3 if "--frame-subsampling-factor=3" in command else 1
    short, long = (
        RequestOptions(1, extra_right_context=frames)
        if network == "xvector"
        else RequestOptions(frames, frame_subsampling_factor=step)
        for frames in (60, 120)
    )
    return (_nnet3(nnet, long) - _nnet3(nnet, short)) / 60
