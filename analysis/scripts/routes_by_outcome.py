"""How many routes each objective submitted, and how many it dropped for each reason."""

import sys

from harness.analysis.load import load

ledger = load(*sys.argv[1:]).table("ledger", ["objective", "reason", "weight"]).query("weight > 0")
outcomes = ledger.fillna({"reason": "submitted"}).groupby(["arm", "objective", "reason"]).size()
print(outcomes.unstack(fill_value=0).to_string())
