# The default definitions, but for this one.
defaults: [default, _self_]

kl: {_target_: harness.objectives.HistoricalKl}
