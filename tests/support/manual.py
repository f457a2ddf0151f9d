"""The examples in the manual's pages."""

import re
from pathlib import Path


def page(name):
    return (Path(__file__).parents[2] / "docs" / name).read_text()


def examples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)
