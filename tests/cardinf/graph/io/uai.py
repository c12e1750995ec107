"""A plain writer and reader of UAI models, which share no code with the library."""

import math
from decimal import Decimal

import numpy as np


def random_model(r):
    """Sizes and (scope, table) pairs, with zeros, constants and variables of one state."""
    sizes, factors = [r.choice([1, 2, 2, 3, 4]) for _ in range(r.randint(1, 6))], []
    for _ in range(r.randrange(9)):
        scope = r.sample(range(len(sizes)), r.randint(0, min(3, len(sizes))))
        shape = [sizes[v] for v in scope]
        entries = [r.expovariate(1) * (i == 0 or r.random() > 0.1) for i in range(math.prod(shape))]
        factors.append((scope, np.reshape(entries, shape)))
    return sizes, factors


def text_of(sizes, factors, kind="MARKOV"):
    rows = [[kind], [len(sizes)], sizes, [len(factors)]]
    rows += [[len(scope), *scope] for scope, _ in factors]
    rows += [row for _, table in factors for row in ([table.size], table.flat)]
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def words_in(text):
    lines = (line.split() for line in text.split("\n") if line.strip())
    return [word for line in lines if line[0] != "c" and line[0][0] != "#" for word in line]


def model_in(text):
    numbers = map(Decimal, words_in(text)[1:])  # an entry may be beyond the range of a float

    def row():
        return [next(numbers) for _ in range(int(next(numbers)))]

    sizes = [int(size) for size in row()]
    scopes = [[int(v) for v in row()] for _ in range(int(next(numbers)))]
    factors = [(scope, np.reshape(row(), [sizes[v] for v in scope])) for scope in scopes]
    assert next(numbers, None) is None
    return sizes, factors


def log_score(factors, state):
    entries = [table[tuple(state[v] for v in scope)] for scope, table in factors]
    return math.fsum(Decimal(entry).ln() for entry in entries) if all(entries) else -math.inf
