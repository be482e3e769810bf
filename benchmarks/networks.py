"""The networks of the benchmarks, as nnet1 prototypes and nnet3 configs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    frames: int  # in the largest data set; each workload takes a share
    pdfs: int
    dnn: tuple[int, int]  # layers, width
    rnn: int
    lstm: tuple[int, int]  # cell, projection
    tdnn: int
    tdnnf: tuple[int, int, int]  # layers, width, bottleneck
    use_gpu: str
    feat_dim: int = 40


# "odd" is a check on sizes that nothing was tuned to.
SIZES = {
    "cpu": Size(100_000, 2000, (4, 1024), 256, (512, 256), 512, (12, 1024, 128), "no"),
    "odd": Size(30_000, 1357, (3, 700), 200, (320, 200), 450, (8, 768, 96), "no", feat_dim=43),
    "gpu": Size(3_600_000, 3500, (6, 2048), 512, (1024, 256), 1024, (16, 1536, 160), "yes"),
}


def nnet1_protos(size: Size) -> dict[str, list[str]]:
    def line(kind: str, n_in: int, n_out: int, options: str = "") -> str:
        return f"<{kind}> <InputDim> {n_in} <OutputDim> {n_out} {options}"

    def affine(n_in: int, n_out: int) -> str:
        return line(
            "AffineTransform",
            n_in,
            n_out,
            f"<BiasMean> 0 <BiasRange> 0.5 <ParamStddev> {2 / n_in**0.5:.4f}",
        )

    def head(n_in: int) -> list[str]:
        return [affine(n_in, size.pdfs), line("Softmax", size.pdfs, size.pdfs)]

    dim, (layers, width), (cell, proj) = size.feat_dim, size.dnn, size.lstm
    dnn = [
        text
        for n_in in [11 * dim] + [width] * (layers - 1)
        for text in (affine(n_in, width), line("Sigmoid", width, width))
    ]
    return {
        "splice": [line("Splice", dim, 11 * dim, "<BuildVector> -5:5 </BuildVector>")],
        "dnn": dnn + head(width),
        "rnn": [
            line("RecurrentComponent", n, size.rnn, "<GradClip> 0 <DiffClip> 1")
            for n in (dim, size.rnn)
        ]
        + head(size.rnn),
        "lstm": [line("LstmProjected", n, proj, f"<CellDim> {cell}") for n in (dim, proj)]
        + head(proj),
    }


class Config:
    """Builds an nnet3 config; `top` and `dim` describe the last node added."""

    def __init__(self, dim: int) -> None:
        self.lines, self.top, self.dim = [f"input-node name=input dim={dim}"], "input", dim

    def add(self, name: str, kind: str, options: str, dim: int, source: str = "") -> None:
        self.lines += [
            f"component name={name} type={kind}Component {options}",
            f"component-node name={name} component={name} input={source or self.top}",
        ]
        self.top, self.dim = name, dim

    def affine(self, name: str, dim: int, source: str = "", n_in: int = 0) -> None:
        self.add(
            name,
            "NaturalGradientAffine",
            f"input-dim={n_in or self.dim} output-dim={dim} max-change=0.75",
            dim,
            source,
        )

    def relu_batchnorm(self, name: str) -> None:
        self.add(
            f"{name}.relu", "RectifiedLinear", f"dim={self.dim} self-repair-scale=1e-05", self.dim
        )
        self.add(f"{name}.batchnorm", "BatchNorm", f"dim={self.dim}", self.dim)

    def tdnn(self, name: str, dim: int, offsets: tuple[int, ...]) -> None:
        spliced = ", ".join(f"Offset({self.top}, {t})" for t in offsets)
        self.affine(f"{name}.affine", dim, f"Append({spliced})", self.dim * len(offsets))
        self.relu_batchnorm(name)

    def tdnnf(self, name: str, bottleneck: int, stride: int) -> None:
        bypass, dim = self.top, self.dim
        back, ahead = (f"{-stride},0", f"0,{stride}") if stride else ("0", "0")
        self.add(
            f"{name}.linear",
            "Tdnn",
            f"input-dim={dim} output-dim={bottleneck} use-bias=false "
            f"time-offsets={back} orthonormal-constraint=-1.0 max-change=0.75",
            bottleneck,
        )
        self.add(
            f"{name}.affine",
            "Tdnn",
            f"input-dim={bottleneck} output-dim={dim} time-offsets={ahead} max-change=0.75",
            dim,
        )
        self.relu_batchnorm(name)
        self.add(
            f"{name}.noop", "NoOp", f"dim={dim}", dim, f"Sum(Scale(0.66, {bypass}), {self.top})"
        )

    def lstm(self, name: str, cell: int, proj: int) -> None:
        def columns(part: str, node: str, offset: int, dim: int) -> None:
            self.lines.append(
                f"dim-range-node name={name}.{part} input-node={name}.{node} "
                f"dim-offset={offset} dim={dim}"
            )

        self.affine(
            f"{name}.gates",
            4 * cell,
            f"Append({self.top}, IfDefined(Offset({name}.r_past, -3)))",
            self.dim + proj,
        )
        self.add(
            f"{name}.cell",
            "LstmNonlinearity",
            f"cell-dim={cell} max-change=0.75",
            2 * cell,
            f"Append({self.top}, IfDefined(Offset({name}.c_past, -3)))",
        )
        columns("c", "cell", 0, cell)
        columns("m", "cell", cell, cell)
        self.affine(f"{name}.proj", 2 * proj, f"{name}.m", cell)
        columns("r", "proj", 0, proj)
        self.add(
            f"{name}.past",
            "BackpropTruncation",
            f"dim={cell + proj} recurrence-interval=3 scale=0.85",
            cell + proj,
            f"Append({name}.c, {name}.r)",
        )
        columns("c_past", "past", 0, cell)
        columns("r_past", "past", cell, proj)
        self.top, self.dim = f"{name}.proj", 2 * proj

    def finish(self, pdfs: int) -> list[str]:
        self.affine("final.affine", pdfs)
        self.add("final.log-softmax", "LogSoftmax", f"dim={pdfs}", pdfs)
        return [*self.lines, f"output-node name=output input={self.top} objective=linear"]


def nnet3_configs(size: Size) -> dict[str, list[str]]:
    tdnn, tdnnf, tdnnlstm, xvector = (Config(size.feat_dim) for _ in range(4))
    for i, offsets in enumerate([(-2, -1, 0, 1, 2), (-1, 2), (-3, 3), (-3, 3), (-7, 2), (0,)]):
        tdnn.tdnn(f"tdnn{i}", size.tdnn, offsets)

    layers, width, bottleneck = size.tdnnf
    tdnnf.tdnn("tdnn0", width, (-1, 0, 1))
    for i, stride in enumerate([1, 1, 1, 0] + [3] * (layers - 4)):
        tdnnf.tdnnf(f"tdnnf{i}", bottleneck, stride)
    tdnnf.affine("prefinal", 256)

    for i, offsets in enumerate([(-2, -1, 0, 1, 2), (-3, 0, 3), (-3, 0, 3)]):
        tdnnlstm.tdnn(f"tdnn{i}", size.tdnn, offsets)
        tdnnlstm.lstm(f"lstm{i}", size.lstm[0], size.lstm[0] // 4)

    for i, offsets in enumerate([(-2, -1, 0, 1, 2), (-2, 0, 2), (-3, 0, 3), (0,)]):
        xvector.tdnn(f"tdnn{i}", 512, offsets)
    xvector.tdnn("tdnn4", 1500, (0,))
    xvector.add(
        "sums",
        "StatisticsExtraction",
        "input-dim=1500 input-period=1 output-period=1 include-variance=true",
        3001,
    )
    xvector.add(
        "pool",
        "StatisticsPooling",
        "input-dim=3001 input-period=1 left-context=0 "
        "right-context=10000 num-log-count-features=0 output-stddevs=true",
        3000,
    )
    xvector.affine("embedding", 512, "Round(pool, 1)")
    return {
        "tdnn": tdnn.finish(size.pdfs),
        "tdnnf": tdnnf.finish(size.pdfs),
        "tdnnlstm": tdnnlstm.finish(size.pdfs),
        "xvector": xvector.finish(512),
    }
