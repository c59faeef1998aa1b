"""Completion in bash."""

from pathlib import Path

import pytest
from lab import SOURCE

LIBRARY = Path("/usr/share/bash-completion/bash_completion")
SCRIPT = """
source "$1"; source "$2"; COMP_LINE=$3; COMP_POINT=${#3}; shift 3
COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
compopt() { :; }
_oplens "$1"; printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.mark.skipif(not LIBRARY.exists(), reason="bash-completion is not installed")
@pytest.mark.parametrize(
    "line, words, offered",
    [
        ("opreport --tr", "opreport --tr", ["--tree"]),
        ("opreport --format=h", "opreport --format = h", ["html", "hpcrun"]),
        ("opreport session:p", "opreport session : p", ["previous"]),
        ("operf -e page-fa", "operf -e page-fa", ["page-faults"]),
        ("operf -F 99 --off-cpu opgp", "operf -F 99 --off-cpu opgp", ["opgprof"]),
        ("opimport oprofile_d", "opimport oprofile_d", ["oprofile_data"]),
    ],
)
def test_completion(lab, line, words, offered):
    (lab.path / "oprofile_data/samples/previous").mkdir(parents=True)
    files = LIBRARY, SOURCE / "utils/completion.bash"
    said = lab.run("bash", "-c", SCRIPT, "bash", *files, line, *words.split()).stdout
    assert list(dict.fromkeys(said.split())) == offered
