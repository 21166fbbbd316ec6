"""The operators, named and defined as in ONNX."""

import importlib
import pkgutil

# Each file and folder here registers its own, and no list names them all.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f".{_module.name}", __name__)
