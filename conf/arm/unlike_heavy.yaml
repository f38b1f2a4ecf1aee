defaults: [default, _self_]

weights: {sft: 0.5, coh: 0, kto: 0, unlike: 1.5, kl: 0.05}
