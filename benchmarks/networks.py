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


# "odd" is a check on sizes that nothing was tuned to; "small" shows the cost of starting a tool.
SIZES = {
    "small": Size(1000, 112, (2, 128), 64, (64, 32), 128, (5, 128, 32), "no"),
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

    def hidden(n_in: int, layers: int, width: int) -> list[str]:
        return [
            text
            for inputs in [n_in] + [width] * (layers - 1)
            for text in (affine(inputs, width), line("Sigmoid", width, width))
        ]

    def head(n_in: int) -> list[str]:
        return [affine(n_in, size.pdfs), line("Softmax", size.pdfs, size.pdfs)]

    dim, (layers, width), (cell, proj) = size.feat_dim, size.dnn, size.lstm
    filters, patches = width // 8, dim - 7
    pools = patches // 3
    convolution = "<PatchDim> {} <PatchStep> 1 <PatchStride> {} <ParamStddev> 0.05 <BiasMean> 0"
    cnn = [
        line("ConvolutionalComponent", 11 * dim, patches * filters, convolution.format(8, dim)),
        line(
            "MaxPoolingComponent",
            patches * filters,
            pools * filters,
            f"<PoolSize> 3 <PoolStep> 3 <PoolStride> {filters}",
        ),
        line("Sigmoid", pools * filters, pools * filters),
        line(
            "ConvolutionalComponent",
            pools * filters,
            pooled := (pools - 3) * 2 * filters,
            convolution.format(4, pools),
        ),
        line("Sigmoid", pooled, pooled),
    ]
    rbm = "<VisibleType> {} <HiddenType> bern <ParamStddev> 0.02"
    return {
        "splice": [line("Splice", dim, 11 * dim, "<BuildVector> -5:5 </BuildVector>")],
        "dnn": hidden(11 * dim, layers, width) + head(width),
        "wide": hidden(11 * dim, layers, width * 3 // 2) + head(width * 3 // 2),
        "cnn1": cnn + hidden(pooled, 2, width) + head(width),
        "blstm1": [
            line("BlstmProjected", n, 2 * proj, f"<CellDim> {cell}") for n in (dim, 2 * proj)
        ]
        + head(2 * proj),
        "gauss": [line("Rbm", 11 * dim, 2 * width, rbm.format("gauss"))],
        "bern": [line("Rbm", 2 * width, 2 * width, rbm.format("bern"))],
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

    def columns(self, name: str, node: str, offset: int, dim: int) -> None:
        self.lines.append(
            f"dim-range-node name={name} input-node={node} dim-offset={offset} dim={dim}"
        )

    def relu_batchnorm(self, name: str, block: int = 0) -> None:
        dims = f"dim={self.dim}" + (f" block-dim={block}" if block else "")
        self.add(f"{name}.relu", "RectifiedLinear", f"{dims} self-repair-scale=1e-05", self.dim)
        self.add(f"{name}.batchnorm", "BatchNorm", dims, self.dim)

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

    def lstm(self, name: str, cell: int, proj: int, delay: int = -3) -> None:
        def columns(part: str, node: str, offset: int, dim: int) -> None:
            self.columns(f"{name}.{part}", f"{name}.{node}", offset, dim)

        self.affine(
            f"{name}.gates",
            4 * cell,
            f"Append({self.top}, IfDefined(Offset({name}.r_past, {delay})))",
            self.dim + proj,
        )
        self.add(
            f"{name}.cell",
            "LstmNonlinearity",
            f"cell-dim={cell} max-change=0.75",
            2 * cell,
            f"Append({self.top}, IfDefined(Offset({name}.c_past, {delay})))",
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

    def blstm(self, name: str, cell: int, proj: int) -> None:
        below = self.top, self.dim
        self.lstm(f"{name}f", cell, proj)
        self.top, self.dim = below
        self.lstm(f"{name}b", cell, proj, delay=3)
        self.top, self.dim = f"Append({name}f.proj, {name}b.proj)", 4 * proj

    def gru(self, name: str, cell: int, proj: int) -> None:
        """With an output gate and a normalised projection."""
        below, dim = self.top, self.dim
        for gate in "zo":
            source = f"Append({below}, IfDefined(Offset({name}.past, -3)))"
            self.affine(f"{name}.{gate}_in", cell, source, dim + proj)
            self.add(f"{name}.{gate}", "Sigmoid", f"dim={cell} self-repair-scale=1e-05", cell)
        self.affine(f"{name}.h", cell, below, dim)
        source = f"Append({name}.z, {name}.h, IfDefined(Offset({name}.c, -3)))"
        self.add(f"{name}.cell", "OutputGruNonlinearity", f"cell-dim={cell}", 2 * cell, source)
        self.columns(f"{name}.c", self.top, cell, cell)
        dims, source = f"input-dim={2 * cell} output-dim={cell}", f"Append({name}.c, {name}.o)"
        self.add(f"{name}.gated", "ElementwiseProduct", dims, cell, source)
        self.affine(f"{name}.proj", 2 * proj)
        self.columns(f"{name}.r", self.top, 0, proj)
        self.add(f"{name}.norm", "Normalize", f"dim={proj}", proj, f"{name}.r")
        self.add(f"{name}.past", "BackpropTruncation", f"dim={proj} recurrence-interval=3", proj)
        self.add(f"{name}.out", "BatchNorm", f"dim={2 * proj}", 2 * proj, f"{name}.proj")

    def convolution(self, name: str, height: int, filters: int, step: int) -> int:
        """3 x 3; returns the new height."""
        lower = -(-height // step)
        self.add(
            f"{name}.conv",
            "TimeHeightConvolution",
            f"num-filters-in={self.dim // height} num-filters-out={filters} height-in={height} "
            f"height-out={lower} height-subsample-out={step} height-offsets=-1,0,1 "
            "time-offsets=-1,0,1 max-change=0.75",
            lower * filters,
        )
        self.relu_batchnorm(name, filters)
        return lower

    def attention(self, name: str, heads: int, key: int, value: int) -> None:
        window = 5 + 1 + 2
        self.affine(f"{name}.affine", heads * (2 * key + value + window))
        self.add(
            f"{name}.attention",
            "RestrictedAttention",
            f"num-heads={heads} key-dim={key} value-dim={value} num-left-inputs=5 "
            "num-right-inputs=2 time-stride=3 output-context=true",
            heads * (value + window),
        )
        self.add(f"{name}.relu", "RectifiedLinear", f"dim={self.dim}", self.dim)
        self.add(f"{name}.norm", "Normalize", f"dim={self.dim}", self.dim)

    def finish(self, pdfs: int) -> list[str]:
        self.affine("final.affine", pdfs)
        self.add("final.log-softmax", "LogSoftmax", f"dim={pdfs}", pdfs)
        return [*self.lines, f"output-node name=output input={self.top} objective=linear"]


def _other_architectures(size: Size) -> dict[str, list[str]]:
    cnn, attention, gru, blstm = (Config(size.feat_dim) for _ in range(4))
    (_, width, bottleneck), height, cell = size.tdnnf, size.feat_dim, size.lstm[0]
    for i, (filters, step) in enumerate([(3, 1), (3, 1), (4, 2), (4, 1), (4, 2), (8, 2)]):
        height = cnn.convolution(f"cnn{i}", height, filters * size.tdnn // 32, step)
    cnn.tdnn("tdnn", width * 3 // 4, (0,))
    for i in range(6):
        cnn.tdnnf(f"tdnnf{i}", bottleneck * 3 // 4, 3)
    cnn.affine("prefinal", 192)

    for i, offsets in enumerate([(-1, 0, 1), (-3, 0, 3)]):
        attention.tdnn(f"tdnn{i}", width, offsets)
        attention.attention(f"attention{i}", 15, width // 25, 2 * (width // 25))
        gru.tdnn(f"tdnn{i}", size.tdnn, offsets)
        gru.gru(f"gru{i}", width, width // 4)

    for i in range(3):
        blstm.blstm(f"blstm{i}", cell, cell // 4)
    configs = {"cnn": cnn, "attention": attention, "gru": gru, "blstm": blstm}
    return {name: config.finish(size.pdfs) for name, config in configs.items()}


def nnet3_configs(size: Size) -> dict[str, list[str]]:
    tdnn, wide, tdnnf, tdnnlstm, xvector = (Config(size.feat_dim) for _ in range(5))
    for i, offsets in enumerate([(-2, -1, 0, 1, 2), (-1, 2), (-3, 3), (-3, 3), (-7, 2), (0,)]):
        tdnn.tdnn(f"tdnn{i}", size.tdnn, offsets)
        wide.tdnn(f"tdnn{i}", 2 * size.tdnn, offsets)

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
    return _other_architectures(size) | {
        "tdnn": tdnn.finish(size.pdfs),
        "wide": wide.finish(size.pdfs),
        "tdnnf": tdnnf.finish(size.pdfs),
        "tdnnlstm": tdnnlstm.finish(size.pdfs),
        "xvector": xvector.finish(512),
    }
