"""The descriptions of settings and arrays in `info` lines, in the form that scripts parse."""

import numpy as np

from pykaldi_nnet.logs import log, verbosity
from pykaldi_nnet.matrix.device import Array, to_host

_PERCENTILES = ((0, 1, 2, 5), (10, 20, 50, 80, 90), (95, 98, 99, 100))


def settings(**values: object) -> str:
    """`, key=value` for each value that is not None; underscores in the keys become hyphens."""

    def shown(value: object) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        return f"{value:g}" if isinstance(value, float | np.floating) else str(value)

    return "".join(
        f", {key.replace('_', '-')}={shown(value)}"
        for key, value in values.items()
        if value is not None
    )


def _brief(value: float) -> str:
    size = abs(value)
    if 10 <= size < 10000:
        return f"{value:.0f}"
    return f"{value:.1f}" if size >= 0.995 else f"{value:.2f}" if size >= 0.01 else f"{value:.1g}"


def _moments(values: Array) -> tuple[float, float]:
    """The mean and the mean square."""
    flat = values.ravel().astype(np.float64)
    with np.errstate(all="ignore"):
        return float(flat.sum() / flat.size), float(flat @ flat / flat.size)


def _stddev(mean: float, square: float) -> float:
    return float(max(square - mean * mean, 0.0) ** 0.5)


def summarize_vector(vector: Array) -> str:
    """A short vector in full; otherwise percentiles, mean and standard deviation."""
    values = to_host(vector).astype(np.float32)
    if len(values) < 10:
        return f"[ {''.join(_brief(value) + ' ' for value in values.tolist())}]"
    ordered, (mean, square) = np.sort(values), _moments(values)
    names = " ".join(",".join(map(str, group)) for group in _PERCENTILES)
    found = " ".join(
        ",".join(_brief(float(ordered[(len(values) - 1) * percent // 100])) for percent in group)
        for group in _PERCENTILES
    )
    return f"[percentiles({names})=({found}), mean={mean:.3g}, stddev={_stddev(mean, square):.3g}]"


def parameter_stats(name: str, array: Array, *, mean: bool = False, norms: bool = False) -> str:
    """`, name-rms=`, or with `mean` the mean and standard deviation.

    `norms` adds a matrix's row and column norms and, from `--verbose=2`, its singular values.
    """
    values = to_host(array)
    average, square = _moments(values)
    if mean:
        text = f", {name}-{{mean,stddev}}={average:.4g},{_stddev(average, square):.4g}"
    else:
        text = f", {name}-rms={square**0.5:.4g}"
    if norms:
        for kind, sums in (("row", "ij,ij->i"), ("col", "ij,ij->j")):
            lengths = np.sqrt(np.einsum(sums, values, values))
            text += f", {name}-{kind}-norms={summarize_vector(lengths)}"
        if log.isEnabledFor(verbosity(2)) and np.isfinite(square):
            singular = np.linalg.svd(values, compute_uv=False)
            text += f", {name}-singular-values={summarize_vector(singular)}"
    return text
