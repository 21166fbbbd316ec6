"""The GPU part of `uif-native bench`."""

import json
import sys
from unittest import mock

import pytest
import torch

import uif_native as uif
from uif_native import _cli
from uif_native._cli import bench
from uif_native._cli.bench import gpu as gpu_bench


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(gpu_bench, "MATRIX_SIZE", 8)
    monkeypatch.setattr(gpu_bench, "IMAGES", (1, 4, 4, 8))
    monkeypatch.setattr(bench, "_workloads", lambda precision: [bench._matmul(precision, 8)])


def test_bench_runs(gpu):
    rows = list(gpu_bench.measure(gpu, seconds=0.01))
    assert [row["dtype"] for row in rows[::2]] == ["float32", "float16", "bfloat16", "int8"]
    assert [row["workload"] for row in rows[:2]] == ["matmul 8x8x8", "conv2d 3x3 1x4x4x8"]
    assert all(row["gflops"] > 0 and row["device"] == gpu for row in rows)
    assert (rows[0]["torch_gflops"] is None) == (torch.version.hip is None)


def test_the_command_covers_a_gpu(double, monkeypatch, capsys):
    double.plug(monkeypatch, "gfx1030")
    assert _cli.main(["bench", "--seconds", "0.01", "--json"]) == 0
    assert {row["device"] for row in json.loads(capsys.readouterr().out)["gpu"]} == {"hip:0"}

    monkeypatch.setenv("HIP_DOUBLE_FAIL", "hipModuleLaunchKernel")
    assert _cli.main(["bench", "--seconds", "0.01"]) == 2
    output, errors = capsys.readouterr()
    assert "GFLOP/s on hip:0" in output
    assert errors.startswith("uif-native: launching") and errors.count("\n") == 1


def test_pytorch_waits_for_its_own_work(hip, monkeypatch):
    peer = mock.MagicMock()
    peer.cuda.is_available.return_value = True
    monkeypatch.setitem(sys.modules, "torch", peer)
    assert next(gpu_bench.measure(hip, seconds=0.01))["torch_gflops"] > 0
    peer.cuda.synchronize.assert_called_with(int(hip[4:]))


def test_pytorch_is_imported_before_hip_is_loaded(monkeypatch, tmp_path):
    order = []
    monkeypatch.setattr(gpu_bench, "_DRIVER", tmp_path)
    monkeypatch.setattr(gpu_bench, "_optional", order.append)
    monkeypatch.setattr(uif, "devices", lambda: order.append("hip") or ("cpu",))
    assert _cli.main(["bench", "--seconds", "0.01"]) == 0
    assert order == ["torch", "hip"]
