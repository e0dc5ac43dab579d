#!/usr/bin/env python3
"""Compares the `nvml` spy with `nvidia_smi`, in both of its formats, on this host's GPUs.

    tests/compare_gpus.py [CAIRN]     the program; by default it is built with cargo

Run it on an idle GPU or under a steady load. It reads `nvml` before and after the tool, and a reading that moves may
lie anywhere between the two, give or take its margin. It fails on any difference, and if there is no GPU.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

Records = dict[tuple[Any, ...], dict[str, Any]]

MIB = 1 << 20
# The tool rounds sizes to mebibytes, and the rest move between two reads.
MARGINS = {
    "utilization": 25, "memory_utilization": 25, "memory_used": 8 * MIB, "memory_total": MIB, "power": 40,
    "power_average": 40, "power_limit": 0.01, "temperature": 3, "memory_temperature": 3, "graphics_clock": 150,
    "sm_clock": 150, "pcie_tx": float("inf"), "pcie_rx": float("inf"),
}  # fmt: skip
# What the tool never prints, and what CSV lacks besides.
ONLY_NVML = {"energy", "sm_activity", "sm_occupancy", "nvlink_tx_bytes", "nvlink_rx_bytes", "nvlink_errors", "mig_uuid"}
ONLY_XML = {"pcie_tx", "pcie_rx", "pcie_replays", "minor"}
KEYS = {"": [], ".info": [], ".procs": ["pid"], ".mig": ["gpu_instance", "compute_instance"]}


def sample(cairn: list[str], spy: str, stream: str, *flags: str) -> Records:
    command = [*cairn, "sample", spy + stream, "--json", *flags]
    ran = subprocess.run(command, check=False, capture_output=True, text=True)
    if ran.returncode != 0:
        sys.exit(f"{spy}{stream}: {ran.stderr.strip()}")
    records = [json.loads(line) for line in ran.stdout.splitlines()]
    return {tuple(record[key] for key in ["uuid", *KEYS[stream]]): record for record in records}


def agrees(field: str, ours: list[Any], theirs: object) -> bool:
    if theirs in ours:
        return True
    if not isinstance(theirs, (int, float)) or isinstance(theirs, bool) or None in ours:
        return False
    margin = MARGINS.get(field, 0)
    return bool(min(ours) - margin <= theirs <= max(ours) + margin)


def main() -> int:
    manifest = str(Path(__file__).resolve().parent.parent / "Cargo.toml")
    cairn = sys.argv[1:2] or ["cargo", "run", "--quiet", "--release", "--manifest-path", manifest, "--"]
    compared = differences = 0
    for form, stream in [("xml", stream) for stream in KEYS] + [("csv", ""), ("csv", ".info")]:
        before = sample(cairn, "nvml", stream)
        tool = sample(cairn, "nvidia_smi", stream, "--set", f"format={form}")
        after = sample(cairn, "nvml", stream)
        # Older tools print no mean power, so a missing `power_average` is passed over below.
        skipped = {"time", "host"} | ONLY_NVML | (ONLY_XML if form == "csv" else set())
        skipped |= {"utilization", "name"} if stream == ".procs" else set()
        for key in (before.keys() & after.keys()) - tool.keys() | tool.keys() - before.keys() - after.keys():
            print(f"DIFFERS {form}{stream}: only one of them has {key}")
            differences += 1
        for key in before.keys() & after.keys() & tool.keys():
            for field, theirs in tool[key].items():
                if field in skipped or (field == "power_average" and theirs is None):
                    continue
                ours = [before[key][field], after[key][field]]
                same = agrees(field, ours, theirs)
                print(f"{'same   ' if same else 'DIFFERS'} {form}{stream} {key[0]} {field}: nvml {ours}, tool {theirs}")
                compared, differences = compared + 1, differences + (not same)
    print(f"{compared} values compared, {differences} differences")
    return int(differences > 0 or compared == 0)


if __name__ == "__main__":
    sys.exit(main())
