"""exp, tanh and log of a vector of floats, within three units in the last place.

LLVM would call the C library once for each element, which is ten times slower.
"""

import math

from pykaldi_nnet.matrix.native.builder import Value

_FRACTION_BITS, _BIAS = 23, 127
_LN2_HIGH = 355 / 512  # so few bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**_FRACTION_BITS  # adding it leaves the nearest integer in the low bits
_ROOT_HALF_BITS = 0x3F3504F3


def _bits(x: Value) -> Value:
    return x.cast("bitcast", x.code.vector("i32"))


def _from_bits(bits: Value) -> Value:
    return bits.cast("bitcast", bits.code.vector())


def _power_of_two(n: Value) -> Value:
    """Only the low nine bits of `n` matter."""
    return _from_bits((n + _BIAS).operate("shl", _FRACTION_BITS))


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _split_exp(x: Value) -> tuple[Value, Value]:
    """n and q with exp(x) = 2ⁿ (1 + q); q is Taylor's series of what is left of x."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    n = shifted - _ROUNDER
    rest = x - n * _LN2_HIGH - n * _LN2_LOW
    tail = _polynomial(rest, [1 / math.factorial(k) for k in range(2, 8)])
    return _bits(shifted), tail * (rest * rest) + rest


def exp(x: Value) -> Value:
    n, q = _split_exp(x.at_least(-104).at_most(89))
    half = n.operate("ashr", 1)  # in two steps, the result can overflow and be subnormal
    scale = _power_of_two(half)
    return (q * scale + scale) * _power_of_two(n - half)


def tanh(x: Value) -> Value:
    n, q = _split_exp(x.at_least(-10).at_most(10) * 2)
    scale = _power_of_two(n)
    less_one = q * scale + (scale - 1)
    return less_one / (less_one + 2)


def log(x: Value) -> Value:
    """With x = 2ⁿ m and m near 1, this is n log 2 + 2 artanh((m - 1) / (m + 1))."""
    subnormal = x.compare("olt", 2.0 ** (1 - _BIAS))
    bits = _bits(subnormal.choose(x * 2.0**_FRACTION_BITS, x))
    exponent = (bits - _ROOT_HALF_BITS).operate("ashr", _FRACTION_BITS)
    m = _from_bits(bits - exponent.operate("shl", _FRACTION_BITS))
    n = exponent.cast("sitofp", x.type)
    n = subnormal.choose(n - _FRACTION_BITS, n)
    s = (m - 1) / (m + 1)
    series = _polynomial(s * s, [2 / k for k in range(1, 11, 2)])
    result = n * _LN2_HIGH + (s * series + n * _LN2_LOW)
    undefined = x.compare("oeq", 0).choose(x.like(-math.inf), math.nan)
    return x.compare("ogt", 0).choose(x.compare("oeq", math.inf).choose(x, result), undefined)
