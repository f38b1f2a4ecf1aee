_target_: harness.judges.Binary
