import itertools
import re

import interegular
import pytest

from constrain import ConstraintError
from constrain.adapters.interegular import constraint

TEXTS = ["".join(t) for n in range(5) for t in itertools.product("abß\n🦜", repeat=n)]


def fsm(pattern):
    return interegular.parse_pattern(pattern).to_fsm()


@pytest.mark.parametrize(
    "pattern", ["", "a|ab|abb", "(ab?)*", "[^a]b", ".{2,3}", "(?i)Aß+", "🦜.*"]
)
def test_it_allows_what_re_does(pattern):
    converted = constraint(fsm(pattern))
    assert list(filter(converted.matches, TEXTS)) == [t for t in TEXTS if re.fullmatch(pattern, t)]


def test_intersections_and_complements_carry_over():
    machine = fsm(".*a.*") & fsm(".*bb.*").everythingbut() & fsm(".{1,3}")
    assert list(filter(constraint(machine).matches, TEXTS)) == list(filter(machine.accepts, TEXTS))


def test_what_is_refused():
    with pytest.raises(ConstraintError, match="no text"):
        constraint(fsm("a") & fsm("b")).matches("a")
    with pytest.raises(TypeError, match="to_fsm"):
        constraint(interegular.parse_pattern("a"))
