"""NVTX ranges open and close, on errors too."""

import numpy as np
import nvtx
import pytest

import gpusketch as gs


@pytest.fixture
def events(monkeypatch):
    log = []
    monkeypatch.setattr(nvtx, "push_range", lambda message, domain: log.append((domain, message)))
    monkeypatch.setattr(nvtx, "pop_range", lambda domain: log.append((domain, None)))
    return log


def test_names(events):
    gs.SRHT(4, 4).adjoint(gs.fwht(np.ones(4)))
    assert events == [("gpusketch", name) for name in ("fwht", None, "SRHT.adjoint", None)]


def test_an_error_closes_the_range(events):
    with pytest.raises(ValueError):
        gs.SRHT(4, 4)(np.ones(5))
    assert events == [("gpusketch", "SRHT"), ("gpusketch", None)]
