"""The array interface's use of the back ends."""

from .memory import run_python


def test_work_on_the_cpu_imports_no_gpu_module():
    run_python("""
        import sys
        x = np.ones((2, 2), "float32")
        uif.matmul(uif.quantize(x), x.tolist()), uif.Linear(x)(x), uif.conv1d(x, x[..., None])
        assert uif.to_device(x, " CPU ") is x
        assert not [name for name in sys.modules if "hip" in name.split(".")]
    """)
