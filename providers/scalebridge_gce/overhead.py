"""What the operating system keeps of memory and disk.

The figures are the in-tree provider's, so that a pod fits the same groups after a move.
"""

import math

MIB, GIB = 2**20, 2**30

_LOCAL_SSD = 375 * GIB
# KiB taken by the file system, by the number of local SSDs: (Container-Optimized OS, Ubuntu).
_ARRAY_OVERHEAD = {
    1: (7289472, 7219840),
    2: (13725224, 13651496),
    3: (20031312, 19953488),
    4: (26332924, 26255100),
    5: (32634536, 32556712),
    6: (38946604, 38860588),
    7: (45254008, 45163896),
    8: (51556096, 51465984),
    16: (52837800, 52747688),
    24: (78686620, 78601704),
}


def usable_memory(ram: int, os: str, distribution: str, arch: str) -> int:
    if os == "windows":
        return ram
    kept = ram // 64 + MIB * (16 + 64 * (ram > 3 * GIB) + 8 * (ram <= 8 * GIB))
    kept += min(int(ram * 0.00175), 248 * MIB)
    if distribution == "ubuntu":
        kept += 4 * MIB
    elif arch == "arm64":
        kept = round(kept * 0.9971)
    return max(ram - kept, 0)


def usable_boot_disk(size: int, distribution: str, arch: str) -> int:
    margin = min(math.ceil(size * 0.001), 100 * MIB)
    if distribution == "cos":
        parts = [size * 0.015635, 4.148 * GIB, margin, 64 * MIB * (arch == "arm64")]
    elif distribution == "ubuntu":
        parts = [size * 0.03083, 0.171 * GIB, margin]
    else:
        parts = [0.1133 * GIB, 0.01 * GIB]
    return max(size - sum(map(math.ceil, parts)), 0)


def usable_local_ssds(count: int, distribution: str) -> int:
    row = min((known for known in _ARRAY_OVERHEAD if known >= count), default=24)
    return count * _LOCAL_SSD - 1024 * _ARRAY_OVERHEAD[row][distribution == "ubuntu"]
