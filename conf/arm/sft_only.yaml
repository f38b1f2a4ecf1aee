defaults: [default, _self_]

weights: {sft: 1, coh: 0, kto: 0, unlike: 0, kl: 0}
