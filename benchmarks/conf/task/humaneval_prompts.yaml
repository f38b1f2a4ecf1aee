_target_: benchmarks.workloads.HumanEvalPrompts
path: ???
