# Abstains on ties and on winners that the prompt's examples refute, and stops when one answer wins everywhere.
defaults:
  - ttrl
  - _self_
  - override /judge@_global_.judge: vote_guarded

stop_on_collapse: true
