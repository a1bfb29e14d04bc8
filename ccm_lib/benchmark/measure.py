"""Time contenders to a common accuracy, and measure how our solver scales."""

import subprocess
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.exceptions import ConvergenceWarning

from ccm_lib.benchmark.problems import Fits, Problem
from ccm_lib.solver import Solver

#: How close to its own least objective, relatively, a contender must come.
ACCURACY = 1e-6
_COLUMNS = ["tol", "seconds", "excess"]


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Processor seconds, which other programs disturb least. A quick call gets the best of five."""
    seconds: list[float] = []
    while len(seconds) < 5 and sum(seconds) < 2:
        start = time.process_time()
        fits = call()
        seconds.append(time.process_time() - start)
    return min(seconds), fits


def ladder(problem: Problem, solve: Callable[[float], Fits], loosest: float) -> pd.DataFrame:
    """Runs at ever tighter tolerances, half a decade apart, up to the first that is accurate.

    The ladder first climbs from ``loosest`` if that is already accurate, so that no contender is
    made to work harder than it must. The last row is the one that counts.
    """
    runs: dict[int, tuple[float, float, float]] = {}

    def accurate(rung: int) -> bool:
        tol = loosest * 10 ** (-rung / 2)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the excess is what is judged
            seconds, fits = timed(lambda: solve(tol))
        runs[rung] = tol, seconds, problem.excess(fits)
        return runs[rung][2] <= ACCURACY

    if accurate(0):
        last = next((rung + 1 for rung in range(-1, -9, -1) if not accurate(rung)), -8)
    elif (last := next((rung for rung in range(1, 17) if accurate(rung)), 0)) == 0:
        raise RuntimeError(f"No tolerance down to {runs[16][0]:.0e} came within {ACCURACY}.")
    return pd.DataFrame([runs[rung] for rung in sorted(runs) if rung <= last], columns=_COLUMNS)


def resumed_ladder(problem: Problem) -> pd.DataFrame:
    """Our solver's :func:`ladder` at one strength, for the price of one run.

    A looser tolerance only stops the same iterations sooner, so each rung resumes from the last and
    adds to its time. The run goes on until it certifies the optimum, which ``problem`` keeps.
    """
    start, runs = time.process_time(), []
    solver = Solver(problem.X, problem.loss, problem.penalty, standardize=False)
    for tol in 10 ** -np.arange(1, 16, 0.5):
        solution = solver.solve(problem.alphas[0], tol=tol)
        runs.append((tol, time.process_time() - start, [solution[:2]]))
        if solution.gap <= ACCURACY * (solver.loss.weight @ solver.losses):
            break
    problem.optimum = runs[-1][2]
    table = pd.DataFrame([(*run[:2], problem.excess(run[2])) for run in runs], columns=_COLUMNS)
    return table[: (table["excess"] <= ACCURACY).argmax() + 1]


def follow(
    problem: Problem, passes: Iterator[tuple[float, Fits]], accuracy: float, limit: float
) -> pd.DataFrame:
    """A descent's excess after each pass, until ``accuracy``, 1,000 passes or ``limit`` seconds."""
    rows = []
    for seconds, fits in passes:
        rows.append((np.nan, seconds, problem.excess(fits)))
        if rows[-1][2] <= accuracy or seconds > limit or len(rows) == 1000:
            break
    return pd.DataFrame(rows, columns=_COLUMNS)


def peak_memory(problem: Problem, dtype: str) -> float:
    """The most memory that the input and a fit hold at once, in multiples of the input."""
    problem = replace(problem, X=problem.X.astype(dtype, copy=False))
    X: Any = problem.X
    size = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if issparse(X) else X.nbytes
    tracemalloc.start()
    try:
        problem.solve(1e-6)
        return 1 + tracemalloc.get_traced_memory()[1] / size
    finally:
        tracemalloc.stop()


def first_fit_seconds(environment: dict[str, str]) -> float:
    """Processor seconds for a new interpreter to import ``ccm_lib`` and fit a small model."""
    code = (
        "import time, ccm_lib; "
        "ccm_lib.EYEClassifier([0]).fit([[0, 1], [1, 0], [2, 2], [3, 1]], [0, 0, 1, 1]); "
        "print(time.process_time())"
    )
    return float(subprocess.check_output([sys.executable, "-c", code], env=environment))
