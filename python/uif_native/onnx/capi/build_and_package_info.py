"""Applications read this to learn which build they have. A CPU build has no `cuda_version`."""

from .._environment import VERSION

package_name = "onnxruntime"
__version__ = VERSION
