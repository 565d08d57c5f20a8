"""What a Node of each instance type reports. CoreWeave has no API for this."""

from typing import NamedTuple


class Shape(NamedTuple):
    cpus: int
    memory_ki: int
    disk_ki: int
    gpus: int = 0
    gpu_model: str = ""
    arch: str = "amd64"
    pods: int | None = None


SHAPES = {
    "b200-8x": Shape(128, 2112277172, 30003181568, 8, "nvidia-b200"),
    "gd-1xgh200": Shape(72, 600218240, 7499362648, 1, "nvidia-gh200", arch="arm64"),
    "gd-8xa100-i128": Shape(128, 2112249840, 7499362648, 8, "nvidia-a100"),
    "gd-8xh100ib-i128": Shape(128, 2112109804, 30003181568, 8, "nvidia-h100"),
    "gd-8xh200ib-i128": Shape(128, 2112109800, 30003181568, 8, "nvidia-h200"),
    "gd-8xl40-i128": Shape(128, 1055335508, 7499362648, 8, "nvidia-l40"),
    "gd-8xl40s-i128": Shape(128, 1055337468, 7499362648, 8, "nvidia-l40s"),
    "rtxp6000-8x": Shape(128, 1055335468, 30003181568, 8, "nvidia-rtx-pro-6000"),
    "cd-gp-a192-genoa": Shape(192, 1583811548, 7499230528),
    "cd-gp-i64-erapids": Shape(64, 526674536, 7499230528),
    "cd-gp-i96-icelake": Shape(96, 394209340, 6248987968),
    "cd-gp-l-a192-genoa": Shape(192, 1583796048, 30003181568),
    "cd-gp-l-i64-erapids": Shape(64, 526668108, 15000547328),
    "cd-hc-a384-genoa": Shape(384, 1583673336, 30003181568, pods=300),
    "cd-hc-a384ib-genoa": Shape(384, 1583672504, 30003181568),
    "cd-hp-a96-genoa": Shape(96, 791111968, 7499230528),
    "turin-gp": Shape(192, 1583297960, 7499230528),
    "turin-gp-l": Shape(192, 1583282436, 30003181568),
}
