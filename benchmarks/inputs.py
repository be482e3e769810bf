"""The files that the workloads read. Each is made when a command first names it."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.measure import measure
from benchmarks.networks import Size, nnet1_protos, nnet3_configs
from benchmarks.workloads import WORKLOADS
from pykaldi_nnet.io.arrays import DOUBLE_MATRIX, MATRIX, VECTOR
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.compressed import CompressedMatrix
from pykaldi_nnet.io.entries import ALIGNMENT, INT_ENTRY
from pykaldi_nnet.io.files import write_object
from pykaldi_nnet.io.tables import TableWriter, read_table

Rule = str | Callable[[Path], object]
"""A command that writes {out}, or a function that writes the path that it is given."""


class Examples(NamedTuple):
    frames: int
    left: int
    right: int
    minibatch: int


def example_shapes(size: Size) -> dict[str, Examples]:
    tdnnf_context = 3 * size.tdnnf[0] - 8
    return {
        "tdnn": Examples(8, 16, 12, 512),
        "tdnnlstm": Examples(20, 48, 8, 64),
        "tdnnf": Examples(150, tdnnf_context, tdnnf_context, 32),
        "cnn": Examples(150, 24, 24, 16),
        "attention": Examples(150, 34, 16, 16),
        "gru": Examples(20, 44, 4, 64),
        "blstm": Examples(20, 40, 40, 64),
    }


class Inputs:
    """A folder of data and models of one size, made with the programs in `tools`."""

    def __init__(self, folder: Path, size: Size, tools: Path) -> None:
        self.folder, self.size, self.tools = folder, size, tools
        self._rules = self._tables() | self._nnet1_models() | self._nnet3_models() | self._hmm()
        folder.mkdir(parents=True, exist_ok=True)

    def command(self, workload: str, out: str = "out.model") -> str:
        """A workload's command line, to be run in `folder`, with its files in place."""
        return self._filled(WORKLOADS[workload][1], scp=f"{workload}.scp", out=out)

    def frames(self, workload: str) -> int:
        lengths = read_table(f"ark:{self.path('feats.len')}", INT_ENTRY)
        used = len(self.path(f"{workload}.scp").read_text().splitlines())
        return sum([length for _, length in lengths][:used])

    def path(self, name: str) -> Path:
        if not (path := self.folder / name).exists():
            draft, rule = path.with_name(f"{name}.draft"), self._rules[name]
            if isinstance(rule, str):
                measure(self._filled(rule, out=draft.name), self.tools, self.folder)
            else:
                rule(draft)
            draft.rename(path)
        return path

    def _filled(self, template: str, **names: str) -> str:
        command = template.format(gpu=self.size.use_gpu, pdfs=self.size.pdfs, **names)
        for word in re.findall(r"[\w.-]+", command):
            if word in self._rules:
                self.path(word)
        return command

    def _write_features(self, scp: Path) -> None:
        """Utterances of 2 to 8 seconds whose frames cluster by label, so that training learns."""
        rng, size = np.random.default_rng(0), self.size
        means = rng.standard_normal((size.pdfs, size.feat_dim), dtype=np.float32)
        compressed = Codec(CompressedMatrix.read, lambda writer, matrix: matrix.write(writer))
        total = index = 0
        with (
            TableWriter(f"ark,scp:{self.folder}/feats.ark,{scp}", compressed) as features,
            TableWriter(f"ark,t:{self.folder}/ali.txt", ALIGNMENT) as alignments,
        ):
            while total < size.frames:
                rows = int(rng.integers(200, 800))
                labels = rng.integers(size.pdfs, size=rows).repeat(4)[:rows]
                noise = rng.standard_normal((rows, size.feat_dim), dtype=np.float32)
                features.write(f"utt{index:06d}", CompressedMatrix.compress(means[labels] + noise))
                alignments.write(f"utt{index:06d}", labels.astype(np.int32))
                total, index = total + rows, index + 1

    def _write_scp(self, share: float, path: Path) -> None:
        """The first utterances; from a share of 2 up, all of them again and again."""
        lines = self.path("feats.scp").read_text().splitlines()
        repeated = [f"{copy:03}{line}" for copy in range(int(share)) for line in lines]
        _text(repeated if share > 1 else lines[: max(int(len(lines) * share), 2)])(path)

    def _labels(
        self, copies: int, kind: str, codec: Codec[Any], change: Callable[[Any], Any]
    ) -> Rule:
        """A table of something that follows from the labels, with the keys of `_write_scp`."""

        def write(path: Path) -> None:
            self.path("feats.scp")
            alignments = list(read_table(f"ark:{self.folder}/ali.txt", ALIGNMENT))
            with TableWriter(f"{kind}:{path}", codec) as table:
                for prefix in [f"{copy:03}" for copy in range(copies)] or [""]:
                    for key, labels in alignments:
                        table.write(prefix + key, change(labels))

        return write

    def _tables(self) -> dict[str, Rule]:
        shares = {name: share for name, (share, _) in WORKLOADS.items() if share}
        shares |= {"valid": 1 / 20, "some": 8, "many": 50}
        get_egs = "nnet3-get-egs --num-pdfs={pdfs} --num-frames=8 --left-context=16 "
        get_egs += "--right-context=12"
        return {f"{name}.scp": partial(self._write_scp, n) for name, n in shares.items()} | {
            "feats.scp": self._write_features,
            "feats.txt": "nnet-forward same.nnet scp:feats.scp ark,t:{out}",
            "feats.len": self._labels(0, "ark", INT_ENTRY, len),
            "feats.ali": self._labels(0, "ark", ALIGNMENT, np.positive),
            "post.ark": "ali-to-post ark:feats.ali ark:{out}",
            "some.ali": self._labels(8, "ark", ALIGNMENT, np.positive),
            "some.post": "ali-to-post ark:some.ali ark:{out}",
            "some.egs": get_egs + " scp:some.scp ark:some.post ark:{out}",
            "valid.egs": get_egs + " scp:valid.scp ark:post.ark ark:{out}",
            "valid.merged": "nnet3-merge-egs --minibatch-size=1:64 ark:valid.egs ark:{out}",
            "many.len": self._labels(50, "ark,t", INT_ENTRY, len),
            "many.ali": self._labels(50, "ark", ALIGNMENT, lambda labels: labels + 1),
            "many.alitxt": self._labels(50, "ark,t", ALIGNMENT, np.positive),
            "many.post": "ali-to-post ark:many.ali ark:{out}",
            "many.posttxt": "ali-to-post ark:many.ali ark,t:{out}",
        }

    def _nnet1_models(self) -> dict[str, Rule]:
        dim, width = self.size.feat_dim, self.size.dnn[1]
        stats = np.arange(1.0, 3).repeat(11 * dim + 1).reshape(2, -1)
        protos = nnet1_protos(self.size)
        protos["same"] = [f"<AddShift> <InputDim> {dim} <OutputDim> {dim} <InitParam> 0"]
        rules: dict[str, Rule] = {
            "wide.txt": "nnet-copy --binary=false wide.nnet {out}",
            "hidden.nnet": "rbm-convert-to-nnet gauss.nnet - | nnet-concat splice.nnet - {out}",
            "cmvn.mat": lambda path: write_object(path, DOUBLE_MATRIX, stats),
            "transform.mat": lambda path: write_object(path, MATRIX, _noise(width, 11 * dim)),
        }
        for name, lines in protos.items():
            rules[f"{name}.proto"] = _text(["<NnetProto>", *lines, "</NnetProto>"])
            rules[f"{name}.nnet"] = f"nnet-initialize {name}.proto {{out}}"
        return rules

    def _nnet3_models(self) -> dict[str, Rule]:
        configs = nnet3_configs(self.size)
        configs["splice"] = [
            f"input-node name=input dim={self.size.feat_dim}",
            "component name=same type=NoOpComponent dim=" + str(3 * self.size.feat_dim),
            "component-node name=same component=same "
            "input=Append(Offset(input, -1), input, Offset(input, 1))",
            "output-node name=output input=same",
        ]
        rules: dict[str, Rule] = {
            "wide.rawtxt": "nnet3-copy --binary=false wide.raw {out}",
            "tdnn.next": "nnet3-train --use-gpu=no tdnn.raw ark:valid.merged {out}",
        }
        for name, lines in configs.items():
            rules[f"{name}.config"] = _text(lines)
            rules[f"{name}.raw"] = f"nnet3-init {name}.config {{out}}"
        for name, (frames, left, right, minibatch) in example_shapes(self.size).items():
            rules[f"{name}.single"] = (
                f"nnet3-get-egs --num-pdfs={{pdfs}} --num-frames={frames} --left-context={left} "
                f"--right-context={right} scp:{name}-train.scp ark:post.ark ark:- | "
                "nnet3-shuffle-egs ark:- ark:{out}"
            )
            rules[f"{name}.egs"] = (
                f"nnet3-merge-egs --minibatch-size=1:{minibatch} ark:{name}.single ark:{{out}}"
            )
            # A short training run gives the batch-norm layers real statistics.
            rules[f"{name}.raw"] = (
                f"nnet3-init {name}.config {{out}} && "
                f"nnet3-subset-egs --n=4 ark:{name}.single ark:- | "
                "nnet3-merge-egs --minibatch-size=1:4 ark:- ark:- | "
                "nnet3-train --use-gpu=no {out} ark:- {out}"
            )
        return rules

    def _hmm(self) -> dict[str, Rule]:
        """A phone of one state for each pdf."""
        pdfs = range(self.size.pdfs)
        return {
            "hmm.topo": _text(
                [
                    "<Topology> <TopologyEntry> <ForPhones>",
                    *(str(pdf + 1) for pdf in pdfs),
                    "</ForPhones> <State> 0 <PdfClass> 0 <Transition> 0 0.5 <Transition> 1 0.5",
                    "</State> <State> 1 </State> </TopologyEntry> </Topology>",
                ]
            ),
            "hmm.tree": _text(
                [
                    f"ContextDependency 1 0 ToPdf TE 0 {len(pdfs) + 1} ( NULL",
                    *(f"CE {pdf}" for pdf in pdfs),
                    ") EndContextDependency",
                ]
            ),
            "wide.mdl": "nnet3-am-init hmm.tree hmm.topo wide.raw {out}",
            "counts.vec": lambda path: write_object(path, VECTOR, _noise(len(pdfs))),
        }


def _text(lines: Iterable[str]) -> Callable[[Path], object]:
    return lambda path: path.write_text("\n".join(lines) + "\n")


def _noise(*shape: int) -> Any:
    return np.random.default_rng(0).random(shape, np.float32)
