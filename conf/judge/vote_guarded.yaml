defaults: [vote_first, _self_]

abstain_on_ties: true
check_examples: true
