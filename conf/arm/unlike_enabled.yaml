# A reconstruction of the routing study's arm with every route live.
defaults: [default]
