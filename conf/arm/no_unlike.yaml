# A reconstruction of the routing study's corrected arm.
defaults: [default, _self_]

weights: {unlike: 0}
