"""The component types, one family to a module. `load_all` registers them."""

import functools
import importlib
import pkgutil


@functools.cache
def load_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
