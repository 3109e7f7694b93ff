"""Reads what `kvmprof check` prints."""

from typing import NamedTuple


class Ability(NamedTuple):
    answer: str
    detail: str
    commands: list


def abilities(text):
    found = {}
    for line in text.splitlines():
        if line.startswith(" "):
            found[next(reversed(found))].commands.append(line.strip().removeprefix("$ "))
        else:
            name, answer, detail = line.split(maxsplit=2)
            found[name] = Ability(answer, detail, [])
    return found
