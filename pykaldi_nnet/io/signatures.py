"""Tell the user what a file is, when it is not what a tool needs."""

import re

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.stream import BINARY_MARK, Reader

_KEYED = re.compile(rb"[!-~]+ " + BINARY_MARK)
_KINDS = {
    b"RIFF": "WAV audio; compute features from it first (compute-fbank-feats, compute-mfcc-feats)",
    b"fLaC": "FLAC audio; compute features from it first",
    b"\x1f\x8b": "gzip data; read it through a pipe, as in 'gunzip -c FILE |'",
    b"\xff\xfe": "UTF-16 text; save it as UTF-8",
    b"\xfe\xff": "UTF-16 text; save it as UTF-8",
    b"PKL": "a pickled (PKL) entry written by kaldiio, which is never loaded: it could run code",
    b"NPY": "a numpy (NPY) entry written by kaldiio; write it as a Kaldi matrix",
    b"<NnetProto>": "an nnet1 prototype; nnet-initialize makes a model from it",
    b"<Nnet3>": "an nnet3 model; use the nnet3-* tools",
    b"<Nnet> <NumComponents>": "an nnet2 model; use Kaldi's nnet2 tools",
    b"<Nnet>": "an nnet1 model; use nnet-info, nnet-forward and the other nnet-* tools",
    b"<TransitionModel>": "an acoustic model with a transition model: use nnet3-* for nnet3, "
    "Kaldi's nnet-am-* for nnet2, or Kaldi's gmm-* for a GMM",
    b"<DIMENSION>": "a GMM; use Kaldi's gmm-* tools",
    b"<DiagGMM>": "a GMM; use Kaldi's gmm-global-* tools",
    b"<Nnet3Eg>": "an nnet3 training example",
    b"ContextDependency": "a decision tree; nnet3-am-init takes one together with a topology",
    b"FM ": "a matrix",
    b"DM ": "a matrix",
    b"CM ": "a compressed matrix",
    b"FV ": "a vector",
    b"DV ": "a vector",
}


def recognise(head: bytes) -> str | None:
    """What data that starts with `head` is, if that can be told."""
    head = head.removeprefix(BINARY_MARK)
    return next((kind for start, kind in _KINDS.items() if head.startswith(start)), None)


def mistaken(reader: Reader, wanted: str) -> NnetError:
    """The refusal for a stream that does not go on with `wanted`."""
    if kind := recognise(reader.peek(32)):
        return NnetError(f"expected {wanted}, but this is {kind}")
    if reader.offset == 0 and _KEYED.match(reader.peek(256)):
        return NnetError(
            f"expected {wanted}, but this is an archive, with a key before each object"
        )
    if reader.offset == 0 and not reader.peek():
        return NnetError(f"expected {wanted}, but the input is empty")
    return reader.unexpected(wanted)
