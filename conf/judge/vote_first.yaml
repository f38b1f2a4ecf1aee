# TTRL's vote: only the first rollout of the winning group trains.
defaults: [vote, _self_]

representative_only: true
