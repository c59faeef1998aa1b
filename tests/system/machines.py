"""sysfs fixtures of machines with IBS and PEBS, rebuilt from the kernel's drivers."""

import os

FETCH, OP, ATOM = 4010, 4011, 4012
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
GOLDEN_COVE = {
    **SKYLAKE,
    "caps/pmu_name": "sapphire_rapids",
    "events/mem-stores": "event=0xcd,umask=0x2",
    "events/mem-loads-aux": "event=0x03,umask=0x82",
}
GRACEMONT = {
    **SKYLAKE,
    "type": ATOM,
    "caps/pmu_name": "alderlake_hybrid",
    "events/mem-loads": "event=0xd0,umask=0x5,ldlat=3",
    "events/mem-stores": "event=0xd0,umask=0x6",
}


def zen(generation, swfilt):
    both = {"format/swfilt": "config2:0"} if swfilt else {}
    fetch = {"type": FETCH, "format/rand_en": "config:57", **both}
    op = {"type": OP, "format/cnt_ctl": "config:19", **both}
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


def describe(name, swfilt):
    """Its family, model, IBS caps word and PMUs."""
    last = os.cpu_count() - 1
    hybrid = {
        "cpu_core": {**GOLDEN_COVE, "cpus": 0},
        "cpu_atom": {**GRACEMONT, "cpus": f"{min(1, last)}-{last}"},
    }
    return {
        "zen2": (0x17, 0x31, 0x3FF, zen(2, swfilt)),
        "zen3": (0x19, 0x01, 0x3FF, zen(3, swfilt)),
        "zen4": (0x19, 0x11, 0xBFF, zen(4, swfilt)),
        "zen5": (0x1A, 0x02, 0x81BFF, zen(5, swfilt)),
        "skylake": (6, 0x55, 0, {"cpu": SKYLAKE}),
        "sapphire": (6, 0x8F, 0, {"cpu": GOLDEN_COVE}),
        "alder": (6, 0x97, 0, hybrid),
        "guest": (0x19, 0x11, 0, {}),
    }[name]


def install(lab, name, swfilt=True):
    """Makes the lab's commands, and perf, see that machine."""
    family, model, caps, pmus = describe(name, swfilt)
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
