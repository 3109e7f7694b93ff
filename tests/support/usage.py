"""What kvmprof's help says of its commands."""

import re


def section(help_text, title):
    """The lines under a heading such as "Options"."""
    return re.search(rf"^{title}:\n((?:  .*\n)+)", help_text, re.M)[1].splitlines()


def commands(kvmprof):
    """Each as a list of its words."""
    lines = section(kvmprof("--help").stdout, "Commands")
    return [match[1].split() for line in lines if (match := re.match(r"  (\S.*?)  ", line))]


def options(help_text):
    """Every spelling, with its dashes."""
    terms = (re.match(r"(?:  | {6})((?:-[\w-]+(?:, )?)+)", line)
             for line in section(help_text, "Options"))
    return {name for term in terms if term for name in term[1].split(", ")}


def option_forms(help_text):
    """Each option as its spellings and how it takes a value, such as "-F,--freq required"."""
    forms = set()
    for line in section(help_text, "Options"):
        if term := re.match(r"(?:  | {6})((?:-[\w-]+(?:, )?)+)(\[=| \[[^ ]*\](?= |$)| \S)?", line):
            kind = {"": "flag", "[=": "attached"}.get(term[2] or "") or (
                "optional" if term[2].endswith("]") else "required")
            forms.add(f"{term[1].replace(', ', ',')} {kind}")
    return forms
