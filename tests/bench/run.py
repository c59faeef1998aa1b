"""Runs the benchmarks that are named, or all, and prints their results as Markdown."""

import importlib
import os
import platform
import sys

from common import REPEATS, output

SUITES = ["sampling", "importing", "daemon", "memory", "exact", "watching", "reporting", "scaling"]

cpu = output(["ophelp", "--get-cpu-type"]).strip()
user = "root" if os.geteuid() == 0 else "an ordinary user"
print(
    f"{os.cpu_count()} CPUs ({cpu}), Linux {platform.release()}, as {user}; medians of {REPEATS}."
)
for suite in sys.argv[1:] or SUITES:
    importlib.import_module(suite).run()
