from . import hip as hip
from . import layers as layers
from . import runtime as runtime
from . import tensor as tensor

version: str
compiler: str
build_type: str
