"""Sessions of each released format, which every later release must open whole."""

import json

import pytest
from lab import SOURCE

SESSIONS = SOURCE / "tests/sessions"


def holds(found, expected):
    """A report may gain fields, and its notes may be reworded."""
    if isinstance(expected, dict):
        return all(holds(found[key], value) for key, value in expected.items() if key != "notes")
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == pytest.approx(expected) if isinstance(expected, float) else found == expected


@pytest.mark.parametrize(
    "session",
    sorted(str(p.parent.relative_to(SESSIONS)) for p in SESSIONS.glob("*/*/reports.json")),
)
def test_reports_are_as_they_were(lab, session):
    path = SESSIONS / session
    for view, expected in json.loads((path / "reports.json").read_text()).items():
        found = lab.json(f"session:{path}", *view.split())
        assert holds(found, expected), view
        assert not [note for note in found["notes"] if "damaged" in note or "abruptly" in note]


def test_there_is_one_of_each_kind():
    kinds = "compacted exact job memory off-cpu sampled synthetic-ibs synthetic-pebs trace watched"
    assert sorted(path.name for path in (SESSIONS / "1").iterdir()) == kinds.split()
