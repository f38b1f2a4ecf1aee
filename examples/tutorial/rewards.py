import re


def correct(completions, answer, **kwargs):
    last_numbers = [re.findall(r"\d+", text)[-1:] for text in completions]
    return [float(found == [str(wanted)]) for found, wanted in zip(last_numbers, answer, strict=True)]


def tidy(completions, **kwargs):
    return [float(len(text) <= 60) for text in completions]
