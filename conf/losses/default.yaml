sft: {_target_: harness.objectives.Sft}
coh: {_target_: harness.objectives.Coh}
kto: {_target_: harness.objectives.Kto, beta: 0.1}
unlike: {_target_: harness.objectives.Unlike}
kl: {_target_: harness.objectives.Kl}
grpo: {_target_: harness.objectives.Grpo}
sft_reference: {_target_: harness.objectives.SftReference}
