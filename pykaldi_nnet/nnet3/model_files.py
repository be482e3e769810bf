"""Model files: a raw network, or an acoustic model (`.mdl`) with transitions and priors."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.errors import NnetError, located, require
from pykaldi_nnet.io.arrays import VECTOR
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.files import Filename, label, read_object, write_object
from pykaldi_nnet.io.signatures import mistaken
from pykaldi_nnet.io.stream import Reader, Writer, decode, encode
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import CPU, Device, all_finite
from pykaldi_nnet.nnet3.building import node_lines, with_nodes
from pykaldi_nnet.nnet3.component import COMPONENT, Component
from pykaldi_nnet.nnet3.hmm.transitions import TRANSITION_MODEL, TransitionModel
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.operations import check_finite


@dataclass
class AcousticModel:
    transitions: TransitionModel
    nnet: Nnet
    priors: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    """One for each pdf, or none at all."""

    def set_nnet(self, nnet: Nnet) -> None:
        self.nnet = nnet
        if len(self.priors) not in (0, dim := nnet.output_dim()):
            log.warning(
                "Dropping the %d priors: the new network has %s outputs", len(self.priors), dim
            )
            self.priors = self.priors[:0]

    def set_priors(self, priors: NDArray[np.float32]) -> None:
        dim = self.nnet.output_dim()
        require(len(priors) == dim, f"there are {len(priors)} priors, but {dim} network outputs")
        if len(self.priors) == dim:
            pdf = int(abs(priors - self.priors).argmax())
            log.info(
                "The prior of pdf %d changed most: %g -> %g", pdf, self.priors[pdf], priors[pdf]
            )
        self.priors = priors


def log_priors(priors: NDArray[np.float32] | None, outputs: int) -> NDArray[np.float32] | None:
    """What turns a network's log-posteriors into log-likelihoods; None without priors."""
    if priors is None or not len(priors):
        return None
    require(len(priors) == outputs, f"the model has {len(priors)} priors, but {outputs} outputs")
    require(priors.min() > 0, "the model's priors must all be above zero")
    return np.log(priors)


def _read_raw(reader: Reader) -> Nnet:
    if not reader.accept("<Nnet3>"):
        if reader.peek(9).startswith((b"input-", b"component", b"output-", b"#")):
            raise NnetError("this is a config file; nnet3-init makes a model from it")
        raise mistaken(reader, "an nnet3 model")
    reader.skip_space()
    lines = []  # the graph is text in binary files too
    while reader.peek() not in (b"<", b""):
        lines.append(decode(reader.line().strip()))
        reader.skip_space()
    reader.expect("<NumComponents>")
    components: dict[str, Component] = {}
    for _ in range(reader.count()):
        reader.expect("<ComponentName>")
        name = reader.token()
        with located(f"component {name}"):
            require(name not in components, "the name occurs twice")
            components[name] = COMPONENT.read(reader)
    reader.expect("</Nnet3>")
    return with_nodes(Nnet.of_components(components), lines)


def _write_raw(writer: Writer, nnet: Nnet) -> None:
    with located("the model was not written"):
        check_finite(nnet)
    writer.write(encode("\n".join(["<Nnet3> ", *node_lines(nnet).values(), "", ""])))
    writer.token("<NumComponents>")
    writer.int32(len(nnet.components))
    writer.text("\n")
    for name, component in nnet.named_components():
        writer.token("<ComponentName>")
        writer.token(name)
        COMPONENT.write(writer, component)
        writer.text("\n")
    writer.token("</Nnet3>")


def _read_acoustic(reader: Reader) -> AcousticModel:
    require(
        reader.peek_token() != "<Nnet3>",
        "this is a raw network, with no transition model; nnet3-am-init adds one, "
        "which --use-priors and the nnet3-am-* tools need",
    )
    transitions, nnet = TRANSITION_MODEL.read(reader), _read_raw(reader)
    for token in ("<LeftContext>", "<RightContext>"):  # both follow from the network
        reader.expect(token)
        reader.int32()
    reader.expect("<Priors>")
    return AcousticModel(transitions, nnet, VECTOR.read(reader))


def _write_acoustic(writer: Writer, model: AcousticModel) -> None:
    from pykaldi_nnet.nnet3.compiler.context import simple_context

    require(
        model.nnet.is_simple,
        "an acoustic model needs nodes called input and output, and may also have ivector",
    )
    with located("the model was not written"):
        require(all_finite(model.priors), "the priors hold NaN or infinity")
        require(
            (model.transitions.log_probs < np.inf).all(), "the transitions hold NaN or infinity"
        )
    left, right = simple_context(model.nnet)
    TRANSITION_MODEL.write(writer, model.transitions)
    _write_raw(writer, model.nnet)
    writer.token("<LeftContext>")
    writer.int32(left)
    writer.token("<RightContext>")
    writer.int32(right)
    writer.token("<Priors>")
    VECTOR.write(writer, model.priors)


def _read_either(reader: Reader) -> Nnet:
    is_acoustic = reader.peek_token() == "<TransitionModel>"
    return _read_acoustic(reader).nnet if is_acoustic else _read_raw(reader)


NNET = Codec(_read_either, _write_raw)
ACOUSTIC_MODEL = Codec(_read_acoustic, _write_acoustic)


def read_nnet(filename: Filename) -> Nnet:
    return read_object(filename, NNET)


def require_finite(nnet: Nnet, filename: Filename) -> Nnet:
    with located(label(filename)):
        check_finite(nnet)
    return nnet


def read_model(filename: Filename, device: Device = CPU) -> Nnet:
    """A network to run. Refusing NaN here keeps it from being blamed on the data or on training."""
    return require_finite(read_nnet(filename), filename).to(device)


def write_nnet(nnet: Nnet, filename: Filename, *, binary: bool = True) -> None:
    write_object(filename, NNET, nnet, binary=binary)


def read_am(filename: Filename) -> AcousticModel:
    return read_object(filename, ACOUSTIC_MODEL)


def write_am(model: AcousticModel, filename: Filename, *, binary: bool = True) -> None:
    write_object(filename, ACOUSTIC_MODEL, model, binary=binary)
