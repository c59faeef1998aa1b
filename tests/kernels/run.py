"""`make check-kernels`: runs the tests of this folder in each guest."""

import argparse
import os
import re
import shlex
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import guest
import packaged

PYTEST = "/usr/bin/python3 -m pytest -q -rs --tb=short --color=no -p no:cacheprovider"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("guests", nargs="*", metavar="GUEST", help="as 6.12/zen4, 6.1 or hybrid")
    parser.add_argument("--tests", default="", help="files of this folder, and options for pytest")
    parser.add_argument("--shell", metavar="COMMAND", help="run this in place of the tests")
    parser.add_argument("--seconds", type=float, default=1200, help="the time limit of a guest")
    return parser.parse_args()


def chosen_guests(wanted: list[str], runs_all_tests: bool) -> list[guest.Guest]:
    # Debian's guests have tests of their own, which take longest and so start first.
    has_debian = runs_all_tests or any(name.endswith("debian") for name in wanted)
    chosen = [
        packaged.debian(version) if model == "debian" else guest.modelled(version, model)
        for model in ["debian"] * has_debian + list(guest.MODELS)
        for version in guest.VERSIONS
        if not wanted or {version, model, f"{version}/{model}"} & set(wanted)
    ]
    if not chosen:
        sys.exit(
            f"No such guest. Kernels: {guest.VERSIONS}; models: {list(guest.MODELS)}, or debian"
        )
    return chosen


def test_in(machine: guest.Guest, options: argparse.Namespace, at_once: bool) -> Counter[str]:
    """Prints the guest's output, and returns how many tests passed, failed and were skipped."""
    lines: list[str] = []

    def show(line: str) -> None:
        lines.append(line)
        if at_once:
            print(line, flush=True)

    start = time.monotonic()
    tests = f"cd {shlex.quote(str(machine.tests))} && {PYTEST} {machine.pytest_options}"
    command = options.shell or f"{tests} {options.tests}"
    succeeded = guest.run(machine, command, options.seconds, show)
    closing = [line for line in lines if re.match(r"\d+ passed, \d+ failed", line)]
    counts = Counter(
        {kind: int(n) for n, kind in re.findall(r"(\d+) (\w+)", "".join(closing[-1:]))}
    )
    counts["failed"] = max(counts["failed"], int(not succeeded))
    shown = [] if at_once else lines
    print(*shown, f"== {machine.name}: {closing_line(counts)}", sep="\n", end="")
    print(f", in {time.monotonic() - start:.0f} s", flush=True)
    return counts


def closing_line(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "failed", "skipped"))


def main() -> int:
    options = parse_arguments()
    guests = chosen_guests(options.guests, not options.tests and not options.shell)
    at_once = len(guests) == 1
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda each: test_in(each, options, at_once), guests)
        total = sum(results, Counter[str]())
    print(closing_line(total))
    return total["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
