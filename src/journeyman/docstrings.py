"""What a docstring says of a function and its parameters, in Google, NumPy or Sphinx style."""

import re
from itertools import pairwise
from textwrap import dedent

_PARAMETERS = "(Keyword |Other )?(Args|Arguments|Parameters|Params)"
_TITLES = f"{_PARAMETERS}|Returns?|Yields?|Raises|Exceptions|Examples?|Attributes"
_SECTION = re.compile(rf"^(?=({_TITLES})(: *$| *\n-{{3,}})|[:@]\w+[^:\n]*:( |$))", re.M)
_TYPED = r"`? *(?:\(.*?\))? *:"
_GOOGLE = re.compile(rf"^(?:[-*] )?`?(\w+){_TYPED}(.*(?:\n(?![-*] |[*`]*\w+{_TYPED}).*)*)", re.M)
_NUMPY = re.compile(r"^(\w+(?:, *\w+)*)(?: *:.*| *)((?:\n(?: .*|$))*)", re.M)
_SPHINX = re.compile(r"[:@](?:param|parameter|arg|argument|key|keyword) [^:]*?(\w+) *:(.*)", re.S)


def described(docstring: str) -> tuple[str, dict[str, str]]:
    """The text before the first section, and the text of each parameter."""
    starts = [found.start() for found in _SECTION.finditer(docstring)] + [len(docstring)]
    entries: list[re.Match[str] | None] = []
    for start, end in pairwise(starts):
        title, _, body = (section := docstring[start:end]).partition("\n")
        if not re.match(_PARAMETERS, title):
            entries.append(_SPHINX.match(section))
        elif body.startswith("---"):
            entries += _NUMPY.finditer(body)
        else:  # it ends where the text is no longer indented
            ending = r"\n(?=\S)" if re.match(r"\n* ", body) else r"\n\n(?=\S)"
            entries += _GOOGLE.finditer(dedent(re.split(ending, body.lstrip("\n"))[0]))
    return docstring[: starts[0]].strip(), {
        name.strip(): re.sub(r"\n +", "\n", entry[2]).strip()
        for entry in filter(None, entries)
        for name in entry[1].split(",")
    }
