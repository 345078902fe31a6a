"""A Griffe extension that prepares the reference.

Griffe reads the source without running it, so it must be shown the lazily imported names.
"""

import ast
import re

import griffe

DOCTEST = re.compile(r"^>>> .*?(?=\n\n|\Z)", re.MULTILINE | re.DOTALL)
PARAMETERS = re.compile(r"^Parameters\n-+\n.*?(?=\n\n|\Z)", re.MULTILINE | re.DOTALL)
GROUP = re.compile(r"^(?P<names>\w+(?:, \w+)+)(?P<rest>.*(?:\n    .*)*)", re.MULTILINE)


class PublicNames(griffe.Extension):
    def on_package(self, *, pkg, **_):
        homes = ast.literal_eval(str(pkg["_HOMES"].value))
        export(pkg, {name: pkg[home][name] for name, home in homes.items()})
        # Each plot function has the name of its module, and Griffe keeps the module.
        plot = pkg["plot"]
        export(plot, {name: pkg.modules_collection[plot.imports[name]] for name in plot.exports})

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            text = PARAMETERS.sub(lambda section: GROUP.sub(ungrouped, section[0]), obj.docstring.value)
            if "Examples\n---" not in text:  # Markdown would take a bare `>>>` for a quotation.
                text = DOCTEST.sub(r"```pycon\n\g<0>\n```", text)
            obj.docstring.value = text


def ungrouped(entry):
    """Give each name in "a, b : type" an entry of its own, or Griffe would show the first one's default for all."""
    return "\n".join(name + entry["rest"] for name in entry["names"].split(", "))


def export(module, definitions):
    module.exports = list(definitions)
    for name, definition in definitions.items():
        module.members[name] = griffe.Alias(name, definition, parent=module)
