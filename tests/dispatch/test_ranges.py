"""NVTX ranges open and close, on errors too."""

import numpy as np
import nvtx
import pytest

import gpusketch as gs


@pytest.fixture
def events(monkeypatch):
    log = []
    monkeypatch.setattr("gpusketch.dispatch.ranges.is_watched", True)
    monkeypatch.setattr(nvtx, "push_range", lambda message, domain: log.append((domain, message)))
    monkeypatch.setattr(nvtx, "pop_range", lambda domain: log.append((domain, None)))
    return log


def test_public_calls_are_ranges(events):
    with gs.config_context(check="never"):
        gs.SRHT(4, 4).adjoint(gs.fwht(np.ones(4)))
    names = [name and name.split()[0] for _, name in events]
    assert names == ["fwht", "fwht", None, None, "SRHT.adjoint", "hadamard_pull_back", None, None]
    assert {domain for domain, _ in events} == {"gpusketch"}


def test_they_nest_and_carry_shapes(events):
    with gs.config_context(check="always"):
        gs.SRHT(4, 2)(np.ones((3, 4), "f4"))
    primitive = "hadamard_product float32[3, 4] float32[3, 2]"
    assert [name for _, name in events] == ["SRHT float32[3, 4]", primitive, None, "reference check", None, None]


@pytest.mark.parametrize(
    "call", [gs.SRHT(4, 4), gs.fwht, gs.RBFSketch().fit, lambda x: gs.lstsq(x, x), lambda x: gs.sparsify(x, 1)]
)
def test_an_error_closes_every_range(events, call):
    with pytest.raises(ValueError):
        call(np.full((5, 5), np.nan))
    depths = np.cumsum([1 if name else -1 for _, name in events])
    assert depths[-1] == 0 and (depths[:-1] > 0).all()
