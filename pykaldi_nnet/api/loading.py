"""Models from files and from text. Only the kind of network that is found gets imported."""

from pykaldi_nnet.api.arrays import computing, count
from pykaldi_nnet.api.model import Model
from pykaldi_nnet.errors import require
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.files import Filename, read_object
from pykaldi_nnet.io.signatures import mistaken
from pykaldi_nnet.io.stream import Reader


def _read(reader: Reader) -> Model:
    start = reader.upcoming()
    require(
        not reader.peek(11).startswith((b"<NnetProto>", b"input-", b"component", b"output-", b"#")),
        "this is a config or a prototype, not a model; pass its text to create()",
    )
    if start != b"<":
        raise mistaken(reader, "a model")
    if reader.peek_token() in ("<Nnet3>", "<TransitionModel>"):
        from pykaldi_nnet.api.nnet3_model import Nnet3Model

        return Nnet3Model._read(reader)
    from pykaldi_nnet.api.nnet1_model import Nnet1Model

    return Nnet1Model._read(reader)


_MODEL = Codec(_read, lambda writer, model: None)


def _fronted(model: Model, transform: Model | Filename | None) -> Model:
    if transform is not None:
        model._set_transform(transform if isinstance(transform, Model) else load(transform))
    return model


@computing()
def load(path: Filename, *, feature_transform: Model | Filename | None = None) -> Model:
    """Read an nnet1 model, a raw nnet3 network or an nnet3 acoustic model, in text or binary.

    A string may be a pipe, `command |`, as in the tools. A `Path` is always a file.
    """
    return _fronted(read_object(path, _MODEL), feature_transform)


@computing()
def create(
    config: str, *, seed: int = 0, feature_transform: Model | Filename | None = None
) -> Model:
    """A model with random weights, from the text of an nnet3 config or an nnet1 prototype."""
    require(isinstance(config, str), f"create() takes the text of a config, not {config!r}")
    seed = count("seed", seed, 0)
    if config.lstrip().startswith("<"):
        from pykaldi_nnet.api.nnet1_model import Nnet1Model

        return _fronted(Nnet1Model._create(config, seed), feature_transform)
    from pykaldi_nnet.api.nnet3_model import Nnet3Model

    return _fronted(Nnet3Model._create(config, seed), feature_transform)
