"""The BraTS-Path challenge, from the organisers' download to a valid entry."""

from zoo.brats.context import container
from zoo.brats.entry import submit
from zoo.brats.rules import check, score
from zoo.brats.section import edition_section

__all__ = ["check", "container", "edition_section", "score", "submit"]
