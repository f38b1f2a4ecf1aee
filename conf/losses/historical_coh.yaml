# The default definitions, but for this one.
defaults: [default, _self_]

coh: {_target_: harness.objectives.HistoricalCoh}
