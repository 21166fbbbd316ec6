from . import checksum as checksum
from . import dlpack as dlpack
from . import layers as layers
from . import program as program
from . import runtime as runtime

version: str
compiler: str
build_type: str
