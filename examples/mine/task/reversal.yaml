_target_: spelling.Reversal
letters: 3
