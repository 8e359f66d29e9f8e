"""Writes the arithmetic of a loop's body.

Only one operand of a term may be large, so no integer wraps. A branch reads only exact values.
"""

from support.fuzzing.views import beside

# Beside these, the floats of the same width are further apart than the integers.
_LARGE = {"int32": 1_700_000_000, "int64": 1 << 55}


class Terms:
    """Terms over x and new inputs of its shape. Make it before the loop's first line."""

    def __init__(self, w, x, indices, is_vector=False):
        self.w, self.dice, self.x = w, w.dice, x
        self.indices, self.is_vector = indices, is_vector
        self.load = lambda tensor: f"{tensor.name}[{', '.join(indices)}]"
        self.others = [beside(w, x, w.any_dtype()) for _ in range(w.dice.choice([0, 0, 1]))]
        self.large = None
        if w.dice.chance(0.04):
            dtype = w.dice.choice(list(_LARGE))
            self.large = beside(w, x, dtype, around=_LARGE[dtype])
        self.is_real = any(tensor.is_real for tensor in [x, *self.others])
        self.dtype = w.real if self.is_real else "int64"

    def small(self):
        dice = self.dice
        if self.others and dice.chance(0.7):
            return self.load(dice.choice(self.others))
        if self.x.is_exact and self.x.dtype != "int64" and dice.chance(0.3):
            return self.load(self.x)
        if self.is_real and dice.chance(0.7):
            value = dice.choice([0.1, -1.7, 0.75, 3.0])
            annotation = dice.choice([None, "float", f"om.{self.dtype}"])
        elif dice.chance(0.3):
            return f"({dice.choice(self.indices)} % 7)"
        else:
            value = dice.choice([-3, 2, 5])
            annotation = dice.choice([None, "int", "om.int8", "om.int32", "om.int64"])
        return self.w.scalar(annotation, value) if annotation else f"({value})"

    def test(self):
        dice, comparison = self.dice, self.dice.choice("<>")
        if self.large:
            limit = float(_LARGE[self.large.dtype] + dice.choice([-8, 0, 8]))
            limit = self.w.scalar("float", limit) if dice.chance(0.5) else limit
            return f"({self.load(self.large)} {comparison} {limit})"
        exact = [tensor for tensor in [self.x, *self.others] if tensor.is_exact]
        if exact and dice.chance(0.75):
            return f"({self.load(dice.choice(exact))} {comparison} {dice.choice([0, 1, 1.5, -1])})"
        return f"({dice.choice(self.indices)} % 3 {comparison} 1)"

    def value(self):
        term = self.load(self.x)
        if self.is_real and not self.x.is_real:
            term = f"om.{self.dtype}({term})"
        for other in self.others:
            term = f"({term} {self.dice.choice('+-**')} {self.load(other)})"
        if self.large:
            return f"om.where({self.test()}, {term}, -{term})"
        for _ in range(self.dice.choice([0, 0, 1, 1, 2])):
            term = self.dice.choice(self.forms(term))()
        return term

    def forms(self, term):
        small, pick = self.small, self.dice.choice

        def typed():
            return f"om.{self.dtype}({small()})"

        forms = [
            lambda: f"({term} {pick('+-*')} {small()})",
            lambda: f"({term} * {small()} {pick('+-')} {small()})",
            lambda: f"({small()} - {term} * {small()})",
            lambda: f"abs({term})",
            lambda: f"om.{pick(['minimum', 'maximum'])}({term}, {typed()})",
            lambda: f"om.where({self.test()}, {term}, {typed()})",
        ]
        if not self.is_vector:
            forms.append(lambda: f"({term} if {self.test()} else -{term})")
        if not self.is_real:
            forms.append(lambda: f"({term} {pick(['//', '%'])} {pick([3, -4, 7])})")
            forms.append(lambda: f"({term} {pick('&|^')} {small()})")
        return forms
