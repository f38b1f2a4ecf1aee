"""Held-out accuracy of the cold and the final model, for each run."""

import sys

from harness.analysis.load import load

sweep = load(*sys.argv[1:])
evals = sweep.table("evals", ["step", "split", "grade"], sweep.counted).query("split == 'heldout'")
accuracy = (evals["grade"] == "correct").groupby([evals["arm"], evals["seed"], evals["step"]]).mean()
by_run = accuracy.groupby(["arm", "seed"]).agg(cold="first", final="last")
print(by_run.assign(change=by_run["final"] - by_run["cold"]).round(3).to_string())
