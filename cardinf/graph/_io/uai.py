"""The text formats of the UAI inference competitions.

A model is MARKOV or BAYES; the number of variables, and each one's number of states; the number
of factors, and each one's scope; and then each one's table, with the last variable changing
fastest. Scopes and tables start with their lengths. No size is trusted further than the file goes.
"""

import itertools
import os
from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from ..._runtime.floats import ignoring_float_errors
from .._builder import Builder
from .._model.arrays import running_starts
from .._model.blocks import tables
from .._model.naming import names
from .numbers import Numbers

_MOST = names.MOST_VARIABLES  # of anything that a file counts
_MOST_IDLE_STATES = 1 << 22  # of variables in no table, which cost memory but no room in the file
_SUM_TOLERANCE = 0.0101  # what pgmpy lets through, before it rounds
_LEAST_LEAD = 1e-9  # by which the transposed tables must sum closer to 1, beyond rounding


class _Scopes(NamedTuple):
    """The scopes of all the factors, end to end."""

    starts: Integers
    members: Integers


class _Group(NamedTuple):
    """The factors of one shape."""

    factors: Integers
    scopes: Integers
    log_tables: Floats


@ignoring_float_errors
def read(path: str | os.PathLike[str], target: Builder) -> None:
    """Add a file's variables and factors to an empty graph."""
    file = Numbers(path, ("MARKOV", "BAYES"))
    n = file.count(1, _MOST, "the number of variables")
    file.require_length(2 + n, f"{n:,} variables")
    sizes = file.whole(2 + np.arange(n), 1, _MOST, "the number of states of variable {}".format)
    scopes, end = _read_scopes(file, 2 + n, n)
    heads = _find_tables(file, end, sizes, scopes)
    _require_few_idle_states(file, sizes, scopes)
    groups = _by_shape(_read_logs(file, end, heads), heads, sizes, scopes)
    if file.heading == "BAYES":
        _refuse_transposed(file, heads, groups)
    for start, stop in itertools.pairwise(np.flatnonzero(np.diff(sizes, prepend=0, append=0))):
        if sizes[start] == 2:
            target.add_variables(range(start, stop))
        else:
            target.add_categorical(range(start, stop), np.zeros(sizes[start]))
    for group in groups:
        target.add_tables(group.scopes, group.log_tables)


def read_uai_evidence(path: str | os.PathLike[str]) -> dict[int, int]:
    """Read an evidence file of the UAI competitions, for a graph from `FactorGraph.from_uai`.

    Parameters
    ----------
    path : str or path-like
        The file holds the number of observed variables, and then each one's number and state.
        As in older competitions, a line may come first that says that there is 1 sample.

    Returns
    -------
    dict
        The state of each observed variable, to pass as ``evidence``.
    """
    file = Numbers(path)
    length = file.values.size
    # Without the line for the samples, a whole file has an odd length.
    first = int(length % 2 == 0 and file.line_of(0) < file.line_of(1) and file.values[0] == 1)
    n = file.count(first, _MOST, "the number of observed variables")
    end, what = first + 1 + 2 * n, f"{n:,} observed variables"
    file.require_length(end, what)
    file.require_end(end, what, "correct that number, or give each sample a file of its own")
    if not first and _is_list_of_samples(file, n):
        raise file.error(0, f"the file holds {n:,} samples; give each sample a file of its own")
    places = np.arange(first + 1, end, 2)
    variables = file.whole(places, 0, _MOST, lambda _: "an observed variable")
    states = file.whole(places + 1, 0, _MOST, lambda i: f"the state of variable {variables[i]}")
    _, firsts, inverse = np.unique(variables, return_index=True, return_inverse=True)
    file.require(
        states == states[firsts][inverse],
        places,
        lambda i: f"variable {variables[i]} is observed in two different states; keep one",
    )
    return dict(zip(variables.tolist(), states.tolist(), strict=True))


def _is_list_of_samples(file: Numbers, n: int) -> bool:
    """Whether what reads as n observations also reads as n samples that each start a line."""
    values, starts_line, at = file.values, file.starts_line(), 1
    for _ in range(n):
        if not (at < values.size and starts_line[at] and 0 <= values[at] < values.size):
            return False
        at += 1 + 2 * int(values[at])
    return n > 1 and at == values.size


def _read_scopes(file: Numbers, start: int, n: int) -> tuple[_Scopes, int]:
    """The scopes, and where they end."""
    m = file.count(start, _MOST, "the number of factors")
    file.require_length(start + 1 + m, f"{m:,} factors")
    # Each scope's place follows from the length of the one before, so this cannot be vectorised.
    heads, end, values = np.empty(m, np.int64), start + 1, file.values
    for a in range(m):
        length = values.item(end) if end < values.size else -1.0
        if not (0 <= length <= tables.MOST_VARIABLES and length.is_integer()):
            file.count(end, tables.MOST_VARIABLES, f"the number of variables of factor {a}")
        heads[a], end = end, end + 1 + int(length)
    file.require_length(end, f"the variables of factor {m - 1}")
    lengths = values[heads].astype(np.int64)
    owners = np.repeat(np.arange(m), lengths)
    places = start + 2 + owners + np.arange(owners.size)
    members = file.whole(places, 0, n - 1, lambda i: f"a variable of factor {owners[i]}")
    links = np.sort(owners * n + members)
    file.require(
        np.diff(links, prepend=-1) > 0,
        places,
        lambda i: f"factor {owners[i]} has variable {links[i] % n} twice; list it once",
    )
    return _Scopes(running_starts(lengths), members), end


def _find_tables(file: Numbers, start: int, sizes: Integers, scopes: _Scopes) -> Integers:
    """Check the tables, and return the place of the length that each starts with."""
    values, n_links = file.values, np.diff(scopes.starts)
    lengths = np.ones(n_links.size)  # as floats, which do not wrap around
    np.multiply.at(lengths, np.repeat(np.arange(n_links.size), n_links), sizes[scopes.members])
    edges = start + running_starts(1 + np.minimum(lengths, values.size).astype(np.int64))
    heads = edges[:-1][edges[:-1] < values.size]
    file.require(
        values[heads] == lengths[: heads.size],
        heads,
        lambda a: (
            f"the table of factor {a} says that it has {values[heads[a]]:.15g} entries, but its "
            f"variables have {lengths[a]:.15g} joint states; check its scope, and that the table "
            f"before it is whole"
        ),
    )
    last = np.searchsorted(edges, values.size, side="right") - 1
    file.require_length(edges[-1], f"the table of factor {last}")
    file.require_end(edges[-1], "the last table", "remove them, or correct the number of factors")
    return heads


def _read_logs(file: Numbers, start: int, heads: Integers) -> Floats:
    """The logarithm of each entry, at its place in the file."""
    if file.suffix == ".lg":
        logs, rule = file.values, "logarithms must be finite or -inf; correct it"
    else:
        logs = file.logs()
        rule = "entries must be finite and from 0 up; if they are logarithms, name the file .LG"
    if not (is_valid := logs[start:] < np.inf).all():
        place = start + int(np.argmin(is_valid))
        factor = np.searchsorted(heads, place) - 1
        raise file.error(
            place, f"the table of factor {factor} holds {file.values[place]}, but {rule}"
        )
    return logs


def _require_few_idle_states(file: Numbers, sizes: Integers, scopes: _Scopes) -> None:
    idle = np.where(sizes > 2, sizes, 0)
    idle[scopes.members] = 0
    if idle.sum() > _MOST_IDLE_STATES:
        v = int(idle.argmax())
        raise file.error(
            2 + v,
            f"variable {v} has {sizes[v]:,} states and is in no factor, but such variables may "
            f"have {_MOST_IDLE_STATES:,} states in all; correct its size",
        )


def _by_shape(values: Floats, heads: Integers, sizes: Integers, scopes: _Scopes) -> list[_Group]:
    """Group the factors by the shape of their tables, in order of first appearance."""
    groups, n_links = [], np.diff(scopes.starts)
    for k in np.unique(n_links):
        factors = np.flatnonzero(n_links == k)
        members = scopes.members[scopes.starts[factors, None] + np.arange(k)]
        shapes = sizes[members]
        order = np.lexsort((factors, *shapes.T))
        changes = 1 + np.flatnonzero(np.diff(shapes[order], axis=0).any(axis=1))
        for rows in np.split(order, changes):
            shape, own = shapes[rows[0]], factors[rows]
            entries = values[heads[own, None] + 1 + np.arange(shape.prod())]
            groups.append(_Group(own, members[rows], entries.reshape(rows.size, *shape)))
    return sorted(groups, key=lambda group: group.factors[0])


def _refuse_transposed(file: Numbers, heads: Integers, groups: list[_Group]) -> None:
    """Refuse a network whose tables sum to 1 only if the child changes slowest.

    Some programs write them so, and round them: the sums are then nearer 1 that way than in the
    format's. Other sums pass, since benchmarks fold evidence into their tables.
    """
    wrong, lead = list[int](), 0.0
    for factors, _, logs in (group for group in groups if group.scopes.size):
        entries, m, n_states = np.exp(logs), len(logs), logs.shape[-1]
        transposed = abs(entries.reshape(m, n_states, -1).sum(axis=1) - 1).max(axis=1)
        if (transposed > _SUM_TOLERANCE + n_states * _rounding_of(entries)).any():
            return
        gaps = abs(entries.sum(axis=-1) - 1).reshape(m, -1).max(axis=1) - transposed
        wrong, lead = wrong + factors[gaps > _LEAST_LEAD][:1].tolist(), lead + gaps.sum()
    if wrong and lead > _LEAST_LEAD:
        raise file.error(
            int(heads[min(wrong)]),
            f"the table of factor {min(wrong)} sums to 1 only if its child changes slowest, but in "
            f"this format it changes fastest; if pgmpy wrote the file, use from_pgmpy, and to read "
            f"the tables as they stand, change BAYES to MARKOV",
        )


def _rounding_of(entries: Floats) -> float:
    """The largest rounding error of the entries, judged by the decimals that they show."""
    for decimals in range(1, 8):
        if np.allclose(entries, entries.round(decimals), rtol=0, atol=1e-12):
            return 0.5 / 10.0**decimals
    return 0.0
