"""What the command asks of a worker process, and what comes back."""

from __future__ import annotations

from dataclasses import dataclass, field

OURS = "uif"
PEERS = ("numpy", "torch", "onnxruntime", "openvino", "ncnn")


@dataclass
class Settings:
    threads: int
    rounds: int
    peers: list[str]
    algorithms: list[str]  # Timed beside "auto", for tuning.


@dataclass
class Result:
    """One shape of one group on one thread count. A contestant's name starts with its library's."""

    group: str = ""
    shape: str = ""
    threads: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    quantities: dict[str, float] = field(default_factory=dict)  # What is held to a limit, not raced.
    flops: int = 0
    algorithm: str = ""
    error: str = ""

    @property
    def key(self) -> tuple[str, str, int]:
        return self.group, self.shape, self.threads
