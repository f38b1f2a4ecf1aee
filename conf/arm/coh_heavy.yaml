defaults: [default, _self_]

weights: {sft: 0.5, coh: 2, kto: 0.5, unlike: 0, kl: 0.05}
