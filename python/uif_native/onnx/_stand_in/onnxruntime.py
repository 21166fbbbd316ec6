"""What a child process imports, on the path that it inherits after `install(fallback=False)`."""

from uif_native.onnx import install

install(fallback=False)
