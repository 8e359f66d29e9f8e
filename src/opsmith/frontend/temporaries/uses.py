"""Where a program allocates, fills, reads and writes its temporaries."""

from __future__ import annotations

from collections import defaultdict

from ...analysis.accesses import Site
from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.expr import Expr
from ...ir.indices import Element
from ...ir.nodes import Body, Buffer, Statement
from ...ir.walks import Place


def scopes(place: Place) -> list[Place]:
    """Its path, without the calls, whose bodies are no scopes of their own."""
    return [step for step in place.path if not isinstance(step.statement, nodes.Call)]


def common_depth(a: Place, b: Place) -> int:
    """How many statements enclose both in the same body."""
    depth, paths = 0, (scopes(a), scopes(b))
    for (first, second), following in zip(zip(*paths), zip(*(p[1:] for p in paths))):  # noqa: B905
        if first.statement is not second.statement or _arm(first, following[0]) is not _arm(
            second, following[1]
        ):
            break
        depth += 1
    return depth


def _arm(outer: Place, inner: Place) -> Body:
    return inner.path[len(outer.path)].body


def indices_in(fill: nodes.Foreach, element: Element) -> list[Expr] | None:
    """The iteration that computes an element, unless it is seen under another shape."""
    given = [(x, n) for x, n in zip(*element, strict=True) if not n.equals(1)]
    if [n for _, n in given] != [n for n in fill.args if not n.equals(1)]:
        return None
    return [ir.const(0) if n.equals(1) else given.pop(0)[0] for n in fill.args]


class Uses:
    def __init__(self, body: Body) -> None:
        self.allocations: dict[Buffer, Place] = {}
        self.loads: dict[Buffer, list[Site]] = defaultdict(list)
        self.stores: dict[Buffer, list[Site]] = defaultdict(list)
        self.start: dict[Statement, int] = {}  # positions in the order of the text
        self.end: dict[Statement, int] = {}
        for position, place in enumerate(walks.places(body)):
            statement = place.statement
            self.start[statement] = position
            self.end.update((step.statement, position) for step in place.path)
            if isinstance(statement, nodes.Allocate):
                self.allocations[statement.buffer] = place
            elif isinstance(statement, nodes.Access):
                found = self.loads if isinstance(statement, nodes.Load) else self.stores
                found[statement.buffer].append(Site(statement, place.body, place.parent))

    def loops_between(self, buffer: Buffer, site: Site) -> list[Statement]:
        """Those that are around the site, but not around the allocation."""
        outer = self.allocations[buffer].loops
        return [loop for loop in site.loops if loop not in outer]

    def stores_before(self, load: Site, fill: Statement, sources: set[Buffer]) -> list[Site]:
        """The stores to `sources` that may run after a temporary's fill and before a load of it."""
        loops = self.loops_between(load.access.buffer, load)
        limit = self.end[loops[0]] if loops else self.start[load.access]
        stores = (store for source in sources for store in self.stores[source])
        return [store for store in stores if self.end[fill] < self.start[store.access] <= limit]
