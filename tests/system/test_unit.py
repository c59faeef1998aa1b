"""Runs the unit tests, so that each counts as a test here."""

import re

import pytest
from lab import BUILD, SOURCE

FILES = sorted((SOURCE / "tests/unit").glob("*.c"))
CASES = [(f.stem, name) for f in FILES for name in re.findall(r"START_TEST\((\w+)", f.read_text())]


@pytest.mark.parametrize("suite, name", CASES)
def test_unit(lab, suite, name):
    lab.env.update(CK_RUN_SUITE=suite, CK_RUN_CASE=name)
    assert (
        "100%: Checks: 1," in (done := lab.run(BUILD / "tests/unit/run", status=None)).stdout
    ), done
