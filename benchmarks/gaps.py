"""Both models on the stations' real gaps, beside interpolating first.

Errors are on the observed points of the test pairs that have some of each input. Interpolating whole series puts
tomorrow's first hours, the target, into a gap at the end of today, so it is a bound and not a rival.
"""

import pandas as pd

from benchmarks import workloads
from benchmarks.harness import Clock, measure, report
from benchmarks.mlp import rmse
from benchmarks.mlp_quality import needs

TREATMENTS = ("as they are", "each curve interpolated", "whole series interpolated", "complete")


def along_curves(curves):
    """As `interpolate_na("hour")`, level beyond the ends, without its loop over curves."""
    return curves.copy(data=pd.DataFrame(curves.values.T).interpolate(limit_direction="both").values.T)


def with_real_gaps(kind, treatment):
    import dfda

    complete = workloads.stations()
    weather = gappy = complete[workloads.INPUTS].where(complete.observed == 1)
    if treatment == "whole series interpolated":
        weather = gappy.interpolate_na("time").fillna(gappy.mean("time"))
    n = 20_000 if kind == "kernel ridge" else None
    X, y, X_test, _ = workloads.next_day(n, weather=complete if treatment == "complete" else weather)
    if treatment == "each curve interpolated":
        X, y, X_test = X.map(along_curves), along_curves(y), X_test.map(along_curves)
    model = dfda.FunctionalMLPRegressor(domain="hour")
    if kind == "kernel ridge":
        model = dfda.FunctionalKernelRidge(dfda.kernels.Gaussian(3.0), 0.1, domain="hour")
    with Clock() as clock:
        model.fit(X, y)
    *_, seen, truth = workloads.next_day(weather=gappy)
    usable = seen.notnull().any("hour").to_dataarray().all("variable")
    return {"seconds": clock.seconds, "rmse": rmse(model.predict(X_test), truth.where(usable))}


@needs("gaps", "hourly_stations.nc")
def gaps(_):
    for kind in ("kernel ridge", "MLP"):
        runs = ours, rival, _, complete = [measure(with_real_gaps, kind, name, repeats=1) for name in TREATMENTS]
        named = zip(TREATMENTS, runs, strict=True)
        shown = (f"{name} {run['rmse']:.3f} in {run['seconds']:.1f} s" for name, run in named)
        met = ours["rmse"] <= rival["rmse"] and ours["seconds"] <= 3 * complete["seconds"]
        report("gaps", f"{kind}, RMSE: {', '.join(shown)}", met)
