_target_: spelling.Strict
most_tokens: 12
