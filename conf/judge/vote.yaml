_target_: harness.judges.vote.Vote
min_votes: 2
representative_only: false
abstain_on_ties: false
check_examples: false
