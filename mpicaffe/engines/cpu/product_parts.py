"""How a matrix product is cut into blocks, and shared among threads."""

from mpicaffe.engines.cpu.jit import inline, share

BY_ROWS, BY_COLUMNS, BY_DEPTH = range(3)  # by depth, each part makes a result of its own

Span = tuple[int, int]


def even_blocks(count: int, most: int, unit: int = 1) -> int:
    """The size of the fewest blocks of up to `most`, as a multiple of `unit`."""
    units = -(-count // unit)
    return -(-units // -(-units // max(1, most // unit))) * unit


@inline
def own_spans(
    sizes: tuple[int, int, int], split: int, panel: int, part: int, parts: int
) -> tuple[Span, Span, Span]:
    """A part's rows, columns and depth. Columns go in whole panels."""
    m, n, k = sizes
    first, stop = share(-(-n // panel), part, parts) if split == BY_COLUMNS else (0, n)
    return (
        share(m, part, parts) if split == BY_ROWS else (0, m),
        (first * panel, min(stop * panel, n)),
        share(k, part, parts) if split == BY_DEPTH else (0, k),
    )
