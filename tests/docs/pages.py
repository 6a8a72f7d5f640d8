"""Reads pages of the manual."""

import re
from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[2]


def read_page(name):
    return (PROJECT_ROOT / name).read_text("utf-8")


def get_code_blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read_page(name), re.S | re.M)
