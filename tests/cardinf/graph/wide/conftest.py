"""Small graphs, which enumeration can check, are made to take the methods for wide ones."""

import pytest

from cardinf.graph._choice import hard, stages, whole
from cardinf.graph._wide.estimate import importance, race
from cardinf.graph._wide.search import modes


@pytest.fixture
def no_minimum(monkeypatch):
    """Of work for each method."""
    monkeypatch.setattr(race, "_LEAST_WORK", 0)


@pytest.fixture
def all_wide(monkeypatch, no_minimum):
    """No contraction, and buckets of a few cells."""
    monkeypatch.setattr(whole, "_ENOUGH", ())
    monkeypatch.setattr(
        hard, "stages_for", lambda c, _: [stages.Stage(None, "", c.subgraph.variables)]
    )
    monkeypatch.setattr(importance, "_LARGEST_BUCKET", 4)


@pytest.fixture
def no_annealing(monkeypatch):
    """On small graphs it finds the mode, which would hide a false proof."""
    monkeypatch.setattr(modes, "anneal", lambda _, start, *__: [start])


@pytest.fixture(params=["particles", "chains", "worm", "tempered"])
def one_method(request, monkeypatch, all_wide):
    """Only this method is advanced, and only its answer counts."""
    place = {"particles": 0, "tempered": 2}.get(request.param, 1)
    step = race.Race._next

    def only(self):
        if len(self._methods) > 1:
            self._methods = [self._methods[place]]
        return step(self)

    monkeypatch.setattr(race.Race, "_next", only)
    if request.param == "worm":
        monkeypatch.setattr("cardinf.graph._wide.sampling.worm._LEAST_FACTORS", 0)
        monkeypatch.setattr("cardinf.graph._wide.sampling.worm._STEPS_PER_VARIABLE", 3)
    return request.param
