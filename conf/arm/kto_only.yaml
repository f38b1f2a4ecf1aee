# Sees only unreadable replies, so it stops training once answers parse. kto_paired is its fair form.
defaults: [default, _self_]

weights: {sft: 0, coh: 0, kto: 1, unlike: 0, kl: 0.05}
