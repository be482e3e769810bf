"""Cases for the components that are not element-wise or affine; see `components`."""

CASES = []
