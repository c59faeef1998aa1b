"""Runs the fuzz targets. Their logs, findings and corpora are kept in the working directory."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import machines
from lab import Lab
from seeds import TARGETS

# For the short run, which takes about 10 s of CPU time.
RUNS = dict(daemonrc=300, events=1000, expression=20_000, jit_map=3000, selection=1000)
RUNS_THROUGH_A_SESSION = 200


def prepare(name, lab, seconds):
    """The options of a target, once its seeds are written."""
    seeds = lab.path / "seeds"
    seeds.mkdir()
    for number, seed in enumerate(TARGETS[name](lab)):
        (seeds / str(number)).write_bytes(seed)
    if name == "events":
        machines.install(lab, "zen5")
    if not seconds:
        return ["-seed=1", f"-runs={RUNS.get(name, RUNS_THROUGH_A_SESSION)}", seeds]
    Path(name).mkdir(exist_ok=True)
    return [f"-max_total_time={seconds}", name, seeds]


def fuzz(fuzzer, name, seconds):
    log = Path(f"{name}.log")
    with tempfile.TemporaryDirectory() as directory, log.open("wb") as file:
        lab = Lab(Path(directory))
        command = [
            fuzzer,
            f"--target={name}",
            "-timeout=60",
            f"-artifact_prefix={Path.cwd()}/{name}-",
        ]
        command += prepare(name, lab, seconds)
        environment = {**lab.env, "TMPDIR": directory}
        status = subprocess.run(command, env=environment, stdout=file, stderr=file).returncode
    said = log.read_text(errors="replace")
    done = re.search(r"^Done (\d+ runs.*)", said, re.M)
    if status or not done:
        print(f"{said[-6000:]}\n{name} failed; {log.resolve()} has the rest", flush=True)
        return False
    print(f"{name}: {done[1]}", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fuzzer")
    parser.add_argument("seconds", type=int, help="for each target; 0 for a short, seeded run")
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=", ".join(TARGETS))
    options = parser.parse_args()
    if set(options.targets) - set(TARGETS):
        parser.error(f"the targets are {', '.join(TARGETS)}")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda t: fuzz(options.fuzzer, t, options.seconds), options.targets))
    print(f"{passed.count(True)} passed, {passed.count(False)} failed")
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
