"""Limits are read from trees laid out as the kernel lays them out."""

import math

import pytest

from intarsia.devices import cpu
from intarsia.devices.cgroups import cpu_limit, memory_limit
from intarsia.isolation import memory

V2 = "30 24 0:26 / {mount} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = (
    "33 24 0:27 {root} {mount}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "34 24 0:28 {root} {mount}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "35 24 0:29 {root} {mount}/memory rw - cgroup cgroup rw,memory\n"
    "36 24 0:30 / {mount}/unified rw - cgroup2 cgroup2 rw"
)
NONE_IN_V1 = "9223372036854771712"
CASES = {
    "a systemd unit in a limited slice": (
        "0::/work.slice/tune.service",
        V2,
        {
            "work.slice/cpu.max": "150000 100000",
            "work.slice/memory.max": "8000",
            "work.slice/tune.service/cpu.max": "max 100000",
            "work.slice/tune.service/memory.max": "max",
            "work.slice/tune.service/memory.high": "6000",
            "other.slice/cpu.max": "1000 100000",
        },
        (1.5, 6000),
    ),
    "a container with its own namespace": ("0::/", V2, {"cpu.max": "200000 50000", "memory.max": "512"}, (4, 512)),
    "a step of a Slurm job": (
        "7:memory:/slurm/uid_1/job_9/step_0\n4:cpu,cpuacct:/slurm/uid_1/job_9\n3:cpuset:/slurm\n0::/",
        V1.replace("{root}", "/"),
        {
            "cpu,cpuacct/slurm/cpu.cfs_quota_us": "300000",
            "cpu,cpuacct/slurm/cpu.cfs_period_us": "100000",
            "cpu,cpuacct/slurm/uid_1/job_9/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/slurm/uid_1/job_9/cpu.cfs_period_us": "100000",
            "memory/slurm/uid_1/job_9/memory.limit_in_bytes": "4096",
            "memory/slurm/uid_1/job_9/step_0/memory.limit_in_bytes": NONE_IN_V1,
        },
        (3, 4096),
    ),
    "a container that sees only its own group": (
        "7:memory:/pods/a\\x2db\n4:cpu,cpuacct:/pods/a\\x2db",
        V1.replace("{root}", "/pods/a\\134x2db"),
        {
            "cpu,cpuacct/cpu.cfs_quota_us": "50000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": NONE_IN_V1,
            "memory/memory.stat": "cache 1\nhierarchical_memory_limit 2048\nhierarchical_memsw_limit 5",
        },
        (0.5, 2048),
    ),
    "a group outside the namespace": ("0::/../elsewhere", V2, {"cpu.max": "1 1"}, (math.inf, math.inf)),
    "no groups": ("", "22 1 8:1 / / rw - ext4 /dev/sda1 rw", {}, (math.inf, math.inf)),
}


@pytest.mark.parametrize(("groups", "mounts", "files", "limits"), CASES.values(), ids=CASES)
def test_the_tightest_limit_at_any_depth_holds(tmp_path, groups, mounts, files, limits):
    mount = tmp_path / "cgroup fs"
    for name, text in files.items():
        (mount / name).parent.mkdir(parents=True, exist_ok=True)
        (mount / name).write_text(text + "\n")
    (tmp_path / "cgroup").write_text(groups)
    (tmp_path / "mountinfo").write_text(mounts.format(mount=str(mount).replace(" ", "\\040")))
    assert (cpu_limit(tmp_path), memory_limit(tmp_path)) == limits


def test_jobs_keep_within_the_limits(monkeypatch):
    monkeypatch.setattr(cpu, "cpu_limit", lambda: 0.5)
    monkeypatch.setattr(memory, "memory_limit", lambda: 4096)
    assert (cpu.usable_cores(), memory.child_memory_limit()) == (1, 3072)
