defaults: [default, _self_]

discourage: {_target_: spelling.Discourage}
