# The original study's definitions. They are here to be studied, and they harm models.
defaults:
  - default
  - _self_

coh: {_target_: harness.objectives.HistoricalCoh}
kto: {_target_: harness.objectives.HistoricalKto}
unlike: {_target_: harness.objectives.HistoricalUnlike}
kl: {_target_: harness.objectives.HistoricalKl}
