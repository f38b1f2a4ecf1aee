# The seven mixtures, the three routing arms and the three controls, by seeds.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      arm: default,sft_only,coh_heavy,kto_only,unlike_heavy,kl_strong,no_kl,buggy,no_unlike,unlike_enabled,grpo,random_reward,sft_reference
      seed: 0,1,2

train:
  steps: 200
