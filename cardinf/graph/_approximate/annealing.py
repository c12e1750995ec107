"""From max-product beliefs to a good, allowed state of the loopy component."""

import numpy as np

from ..._kernels.numerics.arrays import Integers
from .._messages.passing import Propagation
from .._model.arrays import FREE
from .mcmc import Chains
from .search import LoopyComponent

_TIE = 0.1  # beliefs this weak may still be drifting to the other sign
_FEW_VARIABLES = 256  # are cheap to search for what converged messages missed
_INVERSE_TEMPERATURES, _HUGE = np.geomspace(0.5, 64, 15), 1e3
_LEAST_SWEEPS, _LEAST_VISITS = 4, 1 << 13  # at each temperature


def fill_in(propagation: Propagation, state: Integers, *, has_converged: bool) -> None:
    """Give a state to each of the propagation's variables that is FREE in `state`."""
    component = LoopyComponent(propagation, state)
    best = component.allowed_state(component.beliefs, component.is_likely, np.uint64(0))
    state[component.variables] = best
    if has_converged:
        # Only variables that are about as weak as one that had to give way are still uncertain.
        margins = component.margins(component.beliefs, best)
        is_sure = margins > _TIE - 2 * margins.min(initial=0.0)
        if not is_sure.all():
            state[component.variables[~is_sure]] = FREE
            unsure = LoopyComponent(propagation, state)
            state[unsure.variables] = _anneal(unsure, best[~is_sure])
    if component.variables.size and (
        not has_converged or component.variables.size <= _FEW_VARIABLES
    ):
        state[component.variables] = _anneal(component, state[component.variables])


def _anneal(component: LoopyComponent, best: Integers) -> Integers:
    """The best of an allowed state and those that a cooling chain visits from it."""
    best = best.astype(component.dtype)
    chains = Chains(component, [best.copy()], np.random.default_rng(0))
    terms = np.append(component.counters.values, component.counters.logits)
    largest = np.abs(terms[np.isfinite(terms)]).max(initial=0.0)
    # Which of the huge terms to pay is settled first, at their own scale.
    scales = (largest, 1.0) if largest > _HUGE else (1.0,)
    for inverse_temperature in np.concatenate([_INVERSE_TEMPERATURES / s for s in scales]):
        chains.set_inverse_temperature(inverse_temperature)
        draws = chains.draw(max(_LEAST_SWEEPS, _LEAST_VISITS // chains.sweep), chains.sweep)
        for draw in {draw.tobytes(): draw for draw in draws[:, 0]}.values():
            best = draw if component.advantage(draw, best) > 0 else best
        chains.tune()
    return best
