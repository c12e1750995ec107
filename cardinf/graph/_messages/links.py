"""The steps that all factors share: gather the cavities, and absorb the new messages.

A *cavity* is a variable's message to a factor: its belief without that factor. log Z is the Bethe
estimate, which is exact on a forest: Σ log Z_factor - Σ log Z_link + Σ log Z_variable, each the
normaliser of the messages that meet there.
"""

import math
from typing import NamedTuple

from ..._kernels.numerics.arrays import Floats, Integers
from ..._runtime.compiler import inline, kernel, routine
from .._model.arrays import Factors, Messages, is_free, log_add, log_weights, size_of

# The entries of a sweep's report. Each is a maximum, and starts at -1.
MOVE = 0  # the largest change of a message
RESIDUAL = 1  # the same, without those that only made a certain variable more so
CANCELLED = 2  # the largest term that cancels in log Z
CULPRIT = 3  # a factor with no allowed state
REPORT_SIZE = 4

CERTAIN = 40.0  # log-odds at which a probability rounds to 0 or 1

# Messages can grow without end around a loop; an overflow would pass for a hard constraint.
LARGEST = 1e150
ROUNDING = 1e-12


class Sweep(NamedTuple):
    """The settings of one sweep of updates."""

    maximise: bool
    damping: float
    record: bool  # whether to store each factor's term of log Z


@inline
def cavity_of(belief: float, sent: float) -> float:
    """A variable's log-odds without one of its messages."""
    return min(max(belief - sent, -LARGEST), LARGEST) if is_free(belief) else belief


@routine
def gather(factors: Factors, a: int, messages: Messages, cavities: Floats) -> int:
    """Write the cavities of a factor's variables, and return how many there are."""
    start, size = factors.starts[a], size_of(factors, a)
    for j in range(size):
        v = factors.members[start + j]
        cavities[j] = cavity_of(messages.beliefs[v], messages.sent[start + j])
    return size


@routine
def absorb_links(
    factors: Factors, start: int, messages: Messages, sweep: Sweep, fresh: Floats, report: Floats
) -> bool:
    """Take in the messages of consecutive links; False if one of them fixed its variable."""
    sent, beliefs, certain = messages.sent, messages.beliefs, 0.0 if sweep.maximise else CERTAIN
    move, residual, is_settled = report[MOVE], report[RESIDUAL], True
    for j in range(fresh.size):
        link = start + j
        v, old = factors.members[link], sent[link]
        belief = beliefs[v]
        if is_free(belief) and is_free(fresh[j]):
            step = min(max(fresh[j], -LARGEST), LARGEST) - old
            size = abs(step) - ROUNDING * abs(old)
            move = max(move, size)
            residual = max(residual, 0.0 if belief * math.copysign(1.0, step) > certain else size)
            sent[link] = old + step * (1 - sweep.damping)
            beliefs[v] = belief + (sent[link] - old)
            continue
        sent[link] = 0.0
        if is_free(belief):
            beliefs[v], move, residual, is_settled = fresh[j], math.inf, math.inf, False
    report[MOVE], report[RESIDUAL] = move, residual
    return is_settled


@inline
def link_normaliser(cavity: float, sent: float) -> float:
    """log Z_link for a binary variable."""
    (off, on), (sent_off, sent_on) = log_weights(cavity), log_weights(sent)
    return log_add(off + sent_off, on + sent_on)


@routine
def absorb(
    factors: Factors,
    a: int,
    messages: Messages,
    sweep: Sweep,
    buffers: Floats,
    log_z: float,
    cancelled: float,
    report: Floats,
) -> bool:
    """Take in a factor's messages from `buffers[1]`, and its log Z under the cavities.

    False asks for the factor to be updated again: it has fixed a variable, perhaps against a huge
    cavity that rounded the other terms away. That can happen once for each variable.
    """
    if log_z == -math.inf:
        report[CULPRIT] = max(report[CULPRIT], a)
        return True
    start, size = factors.starts[a], size_of(factors, a)
    if not absorb_links(factors, start, messages, sweep, buffers[1][:size], report):
        return False
    for j in range(size if sweep.record else 0):
        if is_free(buffers[0, j]):
            of_link = link_normaliser(buffers[0, j], messages.sent[start + j])
            log_z -= of_link
            report[CANCELLED] = max(report[CANCELLED], cancelled, -of_link)
    messages.log_zs[a] = log_z
    return True


@kernel
def refresh(receivers: Integers, logits: Floats, messages: Messages) -> None:
    """Recompute the beliefs from the messages, so that a huge one leaves no rounding behind."""
    beliefs = messages.beliefs
    for v in range(beliefs.size):
        beliefs[v] = logits[v] if is_free(beliefs[v]) else beliefs[v]
    for i in range(receivers.size):
        beliefs[receivers[i]] += messages.sent[i]


@kernel
def variable_terms(
    factors: Factors, logits: Floats, messages: Messages, terms: Floats, cancelled: Floats
) -> None:
    """Write each binary variable's term of log Z, and how much cancels in it, into zeros."""
    for link in range(factors.members.size):
        off, on = log_weights(messages.sent[link])
        terms[factors.members[link]] += off
        cancelled[factors.members[link]] += on
    for v in range(logits.size):
        off, on, logit = terms[v], cancelled[v], logits[v] if is_free(logits[v]) else 0.0
        if is_free(messages.beliefs[v]):
            own_off, own_on = log_weights(logit)
            terms[v], cancelled[v] = log_add(off, on + logit), -max(off + own_off, on + own_on)
        else:
            terms[v], cancelled[v] = on + logit if messages.beliefs[v] > 0 else off, 0.0
