_target_: harness.judges.Coin
