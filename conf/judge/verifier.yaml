_target_: harness.judges.Verifier
