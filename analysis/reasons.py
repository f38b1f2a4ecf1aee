"""The ledger's reasons for a drop, in words."""

_MEANINGS = {
    "no_critique": "the judge gave no critique",
    "no_demonstration": "there was no solution to show",
    "no_counterfactual": "the judge gave no corrected reply",
    "no_tokenizer": "the arm withholds the tokenizer",
    "no_divergence": "the corrected reply hardly differed",
    "below_threshold": "the first token was already unlikely",
    "not_scheduled": "its schedule was at 0",
    "no_reward": "no reward function applied",
    "zero_advantage": "the reward was its group's mean",
    "equal_rewards": "all of the prompt's rewards were equal",
    "cut_off": "the reply reached the token limit",
    "no_pair": "no other rollout had another reward",
    "no_correct_sibling": "no other rollout was correct",
    "not_selected": "the objective passed it over",
    "empty_spec": "the step had nothing else to train on",
    "too_long": "the entry was too long",
    "judge_error": "the judge failed",
    "not_representative": "another rollout stood for the vote",
    "no_consensus": "the vote found no consensus",
    "tie": "the vote was tied",
    "refuted": "the vote's winner was refuted",
    "non_finite": "the loss or gradient was not finite",
    "trainer_error": "the step raised an error",
}


def meaning(reason: str) -> str:
    """A user's own objective may give a reason of its own."""
    return _MEANINGS.get(reason, reason.replace("_", " "))
