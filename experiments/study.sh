#!/bin/sh
# Trains the whole study into runs/study, and replaces the archives in experiments/. Run it again to resume.
# Arguments go to every sweep, as in `experiments/study.sh wandb.mode=disabled`. Follow it with `make tables`.
set -eu
runs=runs/study
shared=$*

sweep() {
    out=$1
    shift
    harness run -m "$@" "out=$runs/$out" $shared
}

archive() {
    name=$1
    shift
    python -m experiments.archive "$@" --out "experiments/$name"
}

sweep balanced/several experiment=balanced
sweep balanced/single experiment=balanced arm=sft_only,kto_only arm.balance=false
for name in definitions ttrl methods_half; do
    sweep $name experiment=$name
done
sweep solutions experiment=methods_half arm=recommended,sft_reference_tuned
sweep routing_1_7b experiment=routing_1_7b ${MBPP:+"task.path=$MBPP"}
sweep baselines/arms experiment=baselines
sweep baselines/variants experiment=baselines arm=maxrl,nsr,self_distill losses.maxrl.normaliser=reply_mean losses.nsr.normaliser=reply_mean \
    losses.self_distill.teacher=policy
harness compare experiment=methods "out=$runs/methods" $shared
# The leading four, at the rates that their searches chose.
sweep methods_gym/1 experiment=methods_gym arm=recommended_rl train.steps=80
sweep methods_gym/2 experiment=methods_gym arm=sft_reference train.lr=6e-4
sweep methods_gym/3 experiment=methods_gym arm=kl_strong train.lr=3e-4
sweep methods_gym/4 experiment=methods_gym arm=grpo_tuned
sweep search_rl experiment=search_rl arm=recommended_rl arm.replay=0,8,16 train.lr=1e-3

for name in definitions ttrl methods methods_half search_rl solutions routing_1_7b; do
    archive $name $runs/$name
done
archive balanced $runs/balanced/several $runs/balanced/single
archive methods_gym $runs/methods_gym/1 $runs/methods_gym/2 $runs/methods_gym/3 $runs/methods_gym/4
archive baselines $runs/baselines/arms $runs/baselines/variants
