from . import dlpack as dlpack
from . import layers as layers
from . import runtime as runtime
from . import tensor as tensor

version: str
compiler: str
build_type: str
