"""The charts that a metric can ask for. Each names columns of the metric's tables, and the report draws it."""

import re
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, TypeAlias

from pydantic import AfterValidator, NonNegativeInt

from conceptgauge.utilities.options import ONE_OR_MORE, Options

LABEL_COLUMN = re.compile(r"\{([^{}]+)\}")


class _Chart(Options):
    kind: ClassVar[str]

    table: str = ""
    """The extra table to draw from. Default: the main table."""
    name: str = ""
    """Ends the names of its exported files. Default: nothing for dots, `curve` for curves, and a grid's table."""
    caption: str = ""
    """A sentence under the chart."""

    @property
    def columns(self) -> list[str]:
        """The columns that it cannot be drawn without."""
        raise NotImplementedError


class _ChartWithIntervals(_Chart):
    low: str = "low"
    """The column with the interval's lower limit, if the table has it."""
    high: str = "high"
    """The column with the interval's upper limit, if the table has it."""
    baseline: str | float = "baseline"
    """The column with the chance level, if the table has it, or one number for all rows. Its band is in the columns
    of the same name followed by `_low` and `_high`."""
    baseline_name: str = "chance"
    """What the legend calls the chance level."""


class Dots(_ChartWithIntervals):
    """A chart with a dot for each row of a table, its interval and its chance level. Each concept set gets one.

    Examples:
        >>> chart = cg.core.Dots(label="{concept}: {landmark}", value="distance", axis="distance in pixels")
        >>> chart.columns
        ['concept', 'landmark', 'distance']
    """

    kind: ClassVar[str] = "dots"

    label: str
    """The column that names the rows, or a text with columns in braces. An empty cell is left out, with the text
    before it."""
    value: str
    """The column to draw. A long table is also cut by it, on the page."""
    axis: str
    """The axis title."""
    other: str = ""
    """A second column, drawn as a diamond beside each dot."""
    other_name: str = ""
    """What the legend calls the diamonds."""
    significant: str = ""
    """A column of true and false. If any row has either, the rows that are not true get a hollow dot."""
    keep: Literal["spread", "highest", "all"] = "spread"
    """Which rows of a long table to draw: an even `spread` by value, the `highest`, or `all` in the table's order."""
    rows: Annotated[Sequence[NonNegativeInt], ONE_OR_MORE, AfterValidator(tuple)] | None = None
    """Instead of `keep`: the rows to draw, by their places in the table, in this order."""
    drop_undefined: bool = False
    """Leave out the rows without a value, and say how many they are. With no row left, there is no chart."""

    @property
    def columns(self) -> list[str]:
        label_columns = LABEL_COLUMN.findall(self.label) or [self.label]
        optional = [column for column in (self.other, self.significant) if column]
        return [*label_columns, self.value, *optional]


class Curves(_ChartWithIntervals):
    """A chart with a line for each concept set, its interval as a band, and its chance level dashed.

    Examples:
        >>> chart = cg.core.Curves(x="removed", y="accuracy", x_axis="concepts removed", y_axis="accuracy")
        >>> chart.columns
        ['removed', 'accuracy']
    """

    kind: ClassVar[str] = "curves"

    x: str | None
    """The column along the line. With None, `y` and the chance level are each drawn in falling order, by rank."""
    y: str
    """The column to draw."""
    x_axis: str
    """The title of the horizontal axis."""
    y_axis: str
    """The title of the vertical axis."""
    lines: str = ""
    """A column whose values each get a line, instead of the concept sets. Dots labelled by it share the colours."""

    @property
    def columns(self) -> list[str]:
        return [column for column in (self.x, self.y, self.lines) if column]


class Grid(_Chart):
    """A chart of counts in labelled rows and columns, from a table with one row for each cell.

    Examples:
        >>> chart = cg.core.Grid(row="class", column="landmark", count="count", table="landmarks")
        >>> chart.columns
        ['class', 'landmark', 'count']
    """

    kind: ClassVar[str] = "grid"

    row: str
    """The column that names a cell's row."""
    column: str
    """The column that names a cell's column."""
    count: str
    """The column of counts."""
    members: str = ""
    """A column of text that says what each cell counts."""

    @property
    def columns(self) -> list[str]:
        return [column for column in (self.row, self.column, self.count, self.members) if column]


Chart: TypeAlias = Dots | Curves | Grid
CHART_KINDS: dict[str, type[Chart]] = {Dots.kind: Dots, Curves.kind: Curves, Grid.kind: Grid}
