"""Solvers that see only a question's text, and return every answer that it allows."""

import re
from itertools import pairwise, permutations, product


def propositional(question):
    facts, asked, *options = re.fullmatch(r"(.*) Is the (\w+) (\w+) or (\w+)\?", question).groups()
    states = {asked: set(options)}
    for thing, state in re.findall(r"[Tt]he (\w+) is (\w+)", facts):
        states.setdefault(thing, set()).add(state)
    states = {thing: [*named, "its opposite"][:2] for thing, named in states.items()}

    def holds(sentence, world):
        values = [world[thing] == state for thing, state in re.findall(r"[Tt]he (\w+) is (\w+)", sentence)]
        return not values[0] or values[1] if sentence.startswith("If") else any(values)

    worlds = (dict(zip(states, values, strict=True)) for values in product(*states.values()))
    return {world[asked] for world in worlds if all(holds(sentence, world) for sentence in facts.split(". "))}


def syllogism(question):
    rules = re.findall(r"All (\w+)s are (\w+?)s?\.", question)
    known = set(re.findall(r"is a (\w+)\.", question))
    for _ in rules:
        known |= {outer for inner, outer in rules if inner in known}
    return known & set(re.search(r"(\w+) or (\w+)\?", question).groups())


def arithmetic(question):
    return {str(sum(int(term.replace(" ", "")) for term in re.findall(r"(?:[-+] )?\d+", question)))}


def sequence(question):
    rows = [[int(term) for term in re.findall(r"-?\d+", question)]]
    while len(set(rows[-1])) > 1:
        rows.append([b - a for a, b in pairwise(rows[-1])])
    assert len(rows[-1]) >= 3, "too few terms show the rule"
    return {str(sum(row[-1] for row in rows))}


def sets(question):
    first, second = (set(items.split(", ")) for items in re.findall(r"\{(.*?)\}", question))
    return first & second if "both" in question else first - second


def boolean(question):
    values = {name: value == "true" for name, value in re.findall(r"(\w) is (true|false)", question)}
    return {str(eval(re.search(r": (.*)\?", question)[1], {"__builtins__": {}}, values)).lower()}


def kinship(question):
    parent = {}
    for person, other, relation in re.findall(r"(\w+) is (\w+)'s (\w+)\.", question):
        child, elder = (person, other) if relation in ("son", "daughter") else (other, person)
        assert parent.setdefault(child, elder) == elder
    asked, relation = re.search(r"Who is (\w+)'s (.*)\?", question).groups()
    people = {asked}
    for _ in range(1 + relation.count("grand") + relation.count("great")):
        if relation.endswith("ther"):
            people = {parent[person] for person in people if person in parent}
        else:
            people = {child for child, elder in parent.items() if elder in people}
    return people


def parity(question):
    return {"odd" if sum(digit in "13579" for digit in re.findall(r"(\d)\b", question)) % 2 else "even"}


def counting(question):
    word, listed = re.fullmatch(r"How many (\w+)s are in this list: (.*)\?", question).groups()
    return {str(listed.split(", ").count(word))}


def ordering(question):
    facts = re.findall(r"(\w+) is (\w+) than (\w+)", question)
    above = [(a, b) if word in ("taller", "older") else (b, a) for a, word, b in facts]
    names = {name for pair in above for name in pair}
    orders = [order for order in permutations(names) if all(order.index(a) < order.index(b) for a, b in above)]
    return {order[0 if re.search("tallest|oldest", question) else -1] for order in orders}
