from . import hip as hip
from . import runtime as runtime

version: str
compiler: str
build_type: str
