"""Writes the lookup grids of GGUF's i-quants as a resource, from the `gguf` package.

pip install gguf && python core/make_grids.py
"""

from pathlib import Path

import numpy as np
from gguf import quants

RESOURCE = Path(__file__).parent / "src/main/resources/io/tensorckpt/codec/quant/grids.txt"
HEADER = """\
# Made by core/make_grids.py from the gguf package (MIT licence; see NOTICE).
# Each line is a type and its next points, a byte for each coordinate and the first one rightmost.
# The coordinates of iq1_s are one more than their values.
"""
POINTS_PER_LINE = 16


def lines(name: str) -> list[str]:
    layout = getattr(quants, name.upper())
    layout.init_grid()
    grid = layout.grid.reshape(layout.grid_shape) + (1 if name == "iq1_s" else 0)
    points = [point[::-1].tobytes().hex() for point in grid.astype(np.uint8)]
    return [" ".join([name, *points[i : i + POINTS_PER_LINE]]) + "\n" for i in range(0, len(points), POINTS_PER_LINE)]


if __name__ == "__main__":
    names = ("iq1_s", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s")
    RESOURCE.parent.mkdir(parents=True, exist_ok=True)
    RESOURCE.write_text(HEADER + "".join(line for name in names for line in lines(name)))
