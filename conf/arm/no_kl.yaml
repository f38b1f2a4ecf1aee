defaults: [default, _self_]

weights: {sft: 0.1, coh: 1, kto: 1, unlike: 0.5, kl: 0}
