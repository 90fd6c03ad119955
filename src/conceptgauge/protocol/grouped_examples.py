"""`GroupedExamples`: a concept's examples, where several may come from one source."""

from dataclasses import dataclass

from conceptgauge.protocol.encoder import Examples
from conceptgauge.utilities.arrays import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedExamples(Examples):
    """`groups` has each example's group, counted from 0. TCAV's test counts a group once."""

    groups: Array
