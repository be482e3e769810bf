"""Kaldi's neural-network tools in Python. The names here are the stable API.

Every tool imports this package, so each name is imported on its first use.
"""

__version__ = "0.1.0"

__all__ = [
    "Model",
    "NnetError",
    "Posterior",
    "Stream",
    "TableLookup",
    "TableReader",
    "TableWriter",
    "Trainer",
    "create",
    "load",
    "open_table",
    "read_table",
    "write_table",
]

TYPE_CHECKING = False  # type checkers go by the name; importing `typing` takes time

if TYPE_CHECKING:
    from pykaldi_nnet.api.loading import create, load
    from pykaldi_nnet.api.model import Model
    from pykaldi_nnet.api.streaming import Stream
    from pykaldi_nnet.api.tables import (
        TableLookup,
        TableReader,
        TableWriter,
        open_table,
        read_table,
        write_table,
    )
    from pykaldi_nnet.api.training import Trainer
    from pykaldi_nnet.errors import NnetError
    from pykaldi_nnet.io.posterior import Posterior
else:
    _HOMES = dict.fromkeys(__all__, "api.tables") | {
        "Model": "api.model",
        "NnetError": "errors",
        "Posterior": "io.posterior",
        "Stream": "api.streaming",
        "Trainer": "api.training",
        "create": "api.loading",
        "load": "api.loading",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        globals()[name] = value = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return [*__all__, "__version__"]
