# The default definitions, but for this one.
defaults: [default, _self_]

unlike: {_target_: harness.objectives.HistoricalUnlike}
