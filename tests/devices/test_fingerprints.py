from pathlib import Path
from tempfile import mkdtemp

from intarsia.devices.cpu import cpu_device

EPYC = """processor\t: 0
vendor_id\t: AuthenticAMD
cpu family\t: 25
model\t\t: 17
model name\t: AMD EPYC
stepping\t: 1
microcode\t: 0x1000065
cpu MHz\t\t: 2596.122
flags\t\t: fpu avx2 avx512f avx512_bf16 ibrs

"""
ARM = """processor\t: 0
BogoMIPS\t: 243.75
Features\t: fp asimd asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x1
CPU part\t: 0xd0c

"""


def device_of(folder, cpuinfo, cache="32768K"):
    root = Path(mkdtemp(dir=folder))
    for name, text in {"proc/cpuinfo": cpuinfo, "sys/devices/system/cpu/cpu0/cache/index3/size": cache}.items():
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(text)
    return cpu_device(root)


def test_processors_with_one_name_or_none_are_told_apart(tmp_path):
    other_part = ARM.replace("0xd0c", "0xd40")
    texts = [EPYC, EPYC.replace(": 25", ": 26"), EPYC.replace(": 17", ": 160"), EPYC.replace(" avx512_bf16", "")]
    texts += [ARM, other_part, ARM + other_part, ARM.replace("0x41", "0xc0"), ARM.replace("asimddp", "asimddp sve")]
    devices = [*(device_of(tmp_path, text) for text in texts), device_of(tmp_path, EPYC, cache="98304K")]
    assert len({device.fingerprint for device in devices}) == len(devices)
    assert (devices[0].model, "0xd0c" in devices[4].model) == ("AMD EPYC", True)


def test_the_clock_the_microcode_and_the_number_of_cores_change_nothing(tmp_path):
    later = EPYC.replace("2596.122", "3700.0").replace("0x1000065", "0x1000070").replace("ibrs", "ibrs ibpb")
    assert device_of(tmp_path, EPYC).fingerprint == device_of(tmp_path, later * 4).fingerprint
