"""Where a program touches its buffers."""

from __future__ import annotations

from functools import cached_property

from ..ir import nodes, walks
from ..ir.indices import Element
from ..ir.nodes import Body, Buffer, Statement
from ..ir.polynomial import Polynomial, constant, polynomial


class Site(walks.Place):
    """The place of an access."""

    @property
    def access(self) -> nodes.Access:
        assert isinstance(self.statement, nodes.Access)
        return self.statement

    @property
    def element(self) -> Element:
        return self.access.element

    @cached_property
    def position(self) -> Polynomial:
        """The element's place in row-major order, which is the same under any shape."""
        return polynomial(self.element.position())

    @property
    def is_serial(self) -> bool:
        """Whether it walks memory in a loop that runs in order, and so without vectors."""
        indices = (index for loop in filter(is_ordered, self.loops) for index in loop.params)
        return any(self.position.slope(index) == constant(1) for index in indices)

    def replace_with(self, statements: Body) -> None:
        start = self.body.index(self.access)
        self.body[start : start + 1] = statements


def is_ordered(loop: Statement) -> bool:
    return not isinstance(loop, nodes.Foreach) or loop.ordered


def sites(body: Body) -> list[Site]:
    places = (place for place in walks.places(body) if isinstance(place.statement, nodes.Access))
    return [Site(place.statement, place.body, place.parent) for place in places]


def sites_of(body: Body, buffer: Buffer) -> list[Site]:
    return [site for site in sites(body) if site.access.buffer is buffer]
