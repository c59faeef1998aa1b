"""sysfs fixtures of machines with IBS and PEBS, rebuilt from the kernel's drivers."""

import os

FETCH, OP = 4010, 4011
CORE = {
    f"format/{term}": bits
    for term, bits in {
        "event": "config:0-7",
        "umask": "config:8-15",
        "edge": "config:18",
        "inv": "config:23",
        "cmask": "config:24-31",
        "ldlat": "config1:0-15",
    }.items()
}
SKYLAKE = {
    **CORE,
    "type": 4,
    "caps/max_precise": 3,
    "caps/pmu_name": "skylake",
    "events/mem-loads": "event=0xcd,umask=0x1,ldlat=3",
    "events/mem-stores": "event=0xd0,umask=0x82",
}


def zen(generation):
    """As under Linux 6.15."""
    fetch = {"type": FETCH, "format/rand_en": "config:57", "format/swfilt": "config2:0"}
    op = {"type": OP, "format/cnt_ctl": "config:19", "format/swfilt": "config2:0"}
    if generation >= 4:
        fetch.update({"format/l3missonly": "config:59", "caps/zen4_ibs_extensions": 1})
        op.update({"format/l3missonly": "config:16", "caps/zen4_ibs_extensions": 1})
    if generation >= 5:
        op.update({"format/ldlat": "config1:0-11", "caps/ldlat": 1, "caps/dtlb_pgsize": 1})
    return {
        "ibs_fetch": fetch,
        "ibs_op": op,
        "cpu": {**CORE, "type": 4, "format/event": "config:0-7,32-35"},
    }


# Its family, model, IBS caps word and PMUs.
MACHINES = {
    "zen2": (0x17, 0x31, 0x3FF, zen(2)),
    "zen3": (0x19, 0x01, 0x3FF, zen(3)),
    "zen4": (0x19, 0x11, 0xBFF, zen(4)),
    "zen5": (0x1A, 0x02, 0x81BFF, zen(5)),
    "skylake": (6, 0x55, 0, {"cpu": SKYLAKE}),
    "guest": (0x19, 0x11, 0, {}),
}


def install(lab, name):
    """Makes the lab's commands, and perf, see that machine."""
    family, model, caps, pmus = MACHINES[name]
    files = {
        f"bus/event_source/devices/{pmu}/{file}": text
        for pmu, files in pmus.items()
        for file, text in files.items()
    }
    files.update(
        {
            f"devices/system/cpu/{list}": f"0-{os.cpu_count() - 1}"
            for list in ("online", "possible", "present")
        }
    )
    vendor = "GenuineIntel" if family == 6 else "AuthenticAMD"
    files[
        "cpuinfo"
    ] = f"vendor_id : {vendor}\ncpu family : {family}\nmodel : {model}\nflags : {'' if pmus else 'hypervisor'}"
    for file, text in files.items():
        (lab.path / "sys" / file).parent.mkdir(parents=True, exist_ok=True)
        (lab.path / "sys" / file).write_text(f"{text}\n")
    lab.env.update(
        SYSFS_PATH=str(lab.path / "sys"),
        OPLENS_CPUINFO=str(lab.path / "sys/cpuinfo"),
        STAND_IN_CAPS=f"{caps:x}",
    )
