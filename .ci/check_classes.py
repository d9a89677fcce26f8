"""Checks that no class of the named C++ files is spread over several sources. Run from the root.

It relies on clang-format's layout, in which the definition of a member outside its class starts in
the first column.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

# These make one program, in which a name means one class. Test programs reuse each other's names.
FOLDERS = ("cli", "coordinator", "engine", "proto", "worker")

NAMESPACE = re.compile(r"namespace ([\w:]*) ?\{")
NAMESPACE_END = re.compile(r"\}  // namespace")
MEMBER_DEFINITION = re.compile(
    r"""(?![\s/#]) (?:[^=(]*?[\s*&])?          # the return type
        (?P<owner>(?:[A-Z]\w*::)+)
        (?P<member>~?\w+|operator[^(]+) \(""",
    re.VERBOSE,
)


def members_defined_in(source: Path) -> Iterator[tuple[str, str]]:
    """Each with the full name of its class. A class in an unnamed namespace has only one file."""
    namespaces: list[str] = []
    for line in source.read_text().splitlines():
        if opening := NAMESPACE.fullmatch(line):
            namespaces.append(opening[1])
        elif NAMESPACE_END.match(line):
            namespaces.pop()
        elif all(namespaces) and (definition := MEMBER_DEFINITION.match(line)):
            owner = definition["owner"].removesuffix("::")
            yield "::".join([*namespaces, owner]), definition["member"]


def violations(named: set[Path]) -> Iterator[str]:
    classes: dict[str, dict[Path, set[str]]] = defaultdict(lambda: defaultdict(set))
    for folder in FOLDERS:
        for source in sorted(Path(folder).rglob("*.c[cu]")):
            for owner, member in members_defined_in(source):
                classes[owner][source].add(member)
    for owner, members in classes.items():
        # Sources that define the same members are alternatives, of which a program links one.
        is_spread = any(one != other for one, other in combinations(members.values(), 2))
        if is_spread and named & members.keys():
            yield f"{owner} is spread over {', '.join(map(str, members))}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(set(map(Path, sys.argv[1:])))) or None)
