"""The colours of a task's classes, the same in a heatmap and in QuPath."""

import colorsys

from zoo.spec import Task

Colour = tuple[int, int, int]

BLUE, RED = (33, 102, 192), (205, 32, 44)
# Okabe and Ito's colours, which colour-blind readers can tell apart, then Tol's.
DISTINCT = (
    (0, 114, 178),
    (230, 159, 0),
    (0, 158, 115),
    (213, 60, 0),
    (204, 121, 167),
    (86, 180, 233),
    (240, 228, 66),
    (51, 34, 136),
    (136, 34, 85),
    (153, 153, 51),
)


def class_colours(task: Task) -> list[Colour]:
    """Return a colour for each class. The positive class of a binary task is red, and the other blue."""
    if task.kind == "binary":
        return [BLUE, RED]
    more = (colorsys.hsv_to_rgb(0.618 * number % 1, 0.55, 190) for number in range(len(task.classes) - len(DISTINCT)))
    return [*DISTINCT[: len(task.classes)], *((int(red), int(green), int(blue)) for red, green, blue in more)]
