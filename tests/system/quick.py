"""A fixture for the modules that import it: shorter spins, sampled at a higher rate."""

import functools

import pytest

PACE = 3
RATE = ("-F", 2000)


@pytest.fixture(autouse=True)
def quick(lab):
    build = lab.build
    lab.build = lambda source, *flags, **options: build(source, f"-DPACE={PACE}", *flags, **options)
    lab.profile = functools.partial(lab.profile, *RATE)
