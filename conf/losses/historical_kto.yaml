# The default definitions, but for this one.
defaults: [default, _self_]

kto: {_target_: harness.objectives.HistoricalKto}
