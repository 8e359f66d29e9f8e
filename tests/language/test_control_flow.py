from typing import NamedTuple

import numpy as np
import pytest
from support.operators import add_one, assert_equal, mapped

import opsmith as om

pytestmark = pytest.mark.usefixtures("everywhere")

NUMBERS = np.random.default_rng(0).permutation(np.arange(1, 76))


def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def smallest_factor(n):
    for d in range(2, n):
        if d * d > n:
            break
        if n % d == 0:
            return d
    return n


def skips_and_else(n):
    total = 0
    for k in range(n, 0, -3):
        if k % 2:
            continue
        total += k
        if total > 200:
            break
    else:
        total = -total
    return total


def returns_from_an_inner_loop(n):
    for a in range(6):
        b = 0
        while True:
            b += 1
            if a * b == n:
                return a * 100 + b
            if b > a + n % 7:
                break
    return -1


def chains(n):
    if 10 < n <= 20 or n in (1, 2, 70):
        kind = 1
    elif not n % 3 and n != 30:
        kind = n % 4 or 9
    else:
        kind = n > 50 and n - 50
    return kind


def swaps_tuples(n):
    pair = 0, 1
    for _ in range(n % 20):
        pair = pair[1], pair[0] + pair[1]
    first, *_ = pair
    return first + (5, 6, 7)[n % 3]


def uses_closures(n):
    def scaled(k, by=3):
        return k * by + n

    twice = lambda k: scaled(k, by=2)  # noqa: E731
    return sum(f(k) for k, f in enumerate([scaled, twice])) + max(scaled(k) % 7 for k in range(4))


class Point(NamedTuple):
    x: int
    y: int


def uses_named_tuples(n):
    point = Point(n, 1) if n % 2 else Point(y=n, x=2)
    return point.x * 100 + point.y + divmod(n, 7)[1]


def unrolls_when_it_must(n):
    total = 0
    for k in range(3):
        total += (collatz, smallest_factor, chains)[k](n)
    return total


@pytest.mark.parametrize(
    "function",
    [
        collatz,
        smallest_factor,
        skips_and_else,
        returns_from_an_inner_loop,
        chains,
        swaps_tuples,
        uses_closures,
        uses_named_tuples,
        unrolls_when_it_must,
    ],
)
def test_lanes_that_diverge_give_what_python_does(function):
    assert mapped(function, om.int64, NUMBERS).tolist() == list(map(function, NUMBERS.tolist()))


def test_extents_may_depend_on_data():
    @om.op
    def segments(starts: om.Tensor, values: om.Tensor):
        sums, owners = om.empty(starts.size - 1, values.dtype), om.empty(values.size, om.int64)
        for r in om.foreach(sums.size):
            sums[r] = om.sum(values[k] for k in om.foreach(range(starts[r], starts[r + 1])))
            for k in om.foreach(range(starts[r], starts[r + 1])):
                owners[k] = r
        return sums, owners

    lengths = NUMBERS % 11
    owners = np.repeat(np.arange(lengths.size), lengths)
    values = np.arange(owners.size, dtype=float)
    results = segments(np.concatenate([[0], lengths.cumsum()]), values)
    assert_equal(results[0], np.bincount(owners, values, lengths.size))
    assert_equal(results[1], owners)


def test_top_level_statements_run_in_order_and_may_read_data():
    @om.op
    def diffuse(x: om.Tensor, limit: int):
        now, following = om.empty_like(x), om.empty_like(x)
        steps = om.zeros((), om.int64)
        for i in om.foreach(x.size):
            now[i] = x[i]
        while om.max(now[i] for i in om.foreach(x.size)) > limit:
            for i in om.foreach(x.size):
                following[i] = (now[i] + now[(i + 1) % x.size]) // 2
            now, following = following, now
            steps[()] += 1
        return now, steps

    x, steps = NUMBERS, 0
    while x.max() > 50:
        x, steps = (x + np.roll(x, -1)) // 2, steps + 1
    result = diffuse(NUMBERS, 50)
    assert_equal(result[0], x)
    assert result[1] == steps > 1


def test_a_result_whose_size_depends_on_data():
    @om.op
    def evens(x: om.Tensor):
        kept, count = om.empty_like(x), om.zeros(1, om.int64)
        if not om.any(x[i] % 2 == 0 for i in om.foreach(x.size)):
            return kept, count
        for i in range(x.size):
            if x[i] % 2 == 0:
                kept[count[0]] = x[i]
                count[0] += 1
        return kept, count

    kept, (count,) = evens(NUMBERS)
    assert_equal(kept[:count], NUMBERS[NUMBERS % 2 == 0])
    assert evens(NUMBERS | 1)[1] == 0


def test_sizes_may_come_from_branches_and_loops_on_scalars():
    @om.op
    def padded(x: om.Tensor, to_power_of_two: bool):
        size = x.size + 1
        if to_power_of_two:
            size = 1
            while size < x.size:
                size *= 2
        out = om.zeros(size, x.dtype)
        for i in om.foreach(x.size):
            out[i] = x[i]
        return out

    assert_equal(padded(NUMBERS, True), np.pad(NUMBERS, (0, 128 - 75)))
    assert_equal(padded(NUMBERS, False), np.pad(NUMBERS, (0, 1)))


def test_an_operator_calls_another():
    @om.op
    def add_two(x: om.Tensor):
        return add_one(add_one(x)[::-1])

    assert_equal(add_two(NUMBERS), NUMBERS[::-1] + 2)


@pytest.mark.cpu
def test_a_branch_that_is_not_taken_is_not_compiled():
    @om.op
    def filled(x: om.Tensor, bias: om.Tensor | None = None, mode: om.Const[str] = "plain"):
        if om.target == "gpu" or mode == "broken" or x.ndim > 1 or x.dtype == om.bool:
            return launch_on_gpu[1, 1](x)  # noqa: F821
        return om.full_like(x, 5 if bias is None else bias[0])

    assert set(filled(NUMBERS)) == {5} and set(filled(NUMBERS, NUMBERS)) == {NUMBERS[0]}
    with pytest.raises(om.CompileError, match="`launch_on_gpu` is not defined"):
        filled(NUMBERS, mode="broken")


class TooLargeError(Exception):
    pass


def test_checks_reach_the_caller_with_their_values():
    @om.op
    def checked(x: om.Tensor, limit: float):
        assert x.size > 2, f"shape {x.shape} is too short"
        for i in om.foreach(x.size):
            if x[i] > limit:
                raise TooLargeError(f"x[{i}] is {x[i]:.1f}", i)
            assert x[i] >= 0

    assert checked(np.ones(50), 3) is None
    with pytest.raises(AssertionError, match=r"shape \(2,\) is too short"):
        checked(np.ones(2), 3)
    with pytest.raises(TooLargeError) as caught:
        checked(np.where(np.arange(50) == 41, 7.25, 1), 3)
    assert caught.value.args == ("x[41] is 7.2", 41)
    with pytest.raises(AssertionError, match=r"test_control_flow.py:\d+: assert x\[i\] >= 0"):
        checked(-np.ones(50), 3)


def test_a_range_may_span_more_than_an_integer_holds():
    def length(n):
        return sum(1 for _ in range(-n, n, 2**61))

    assert mapped(length, om.int64, [3 * 2**61, 1, -5]).tolist() == [6, 1, 0]


def test_a_local_array_may_leave_the_loop_that_made_it():
    def next_square(v):
        for k in range(10):
            cell = om.local(2, om.int32)
            cell[0] = k * k
            if cell[0] >= v:
                return cell
        raise ValueError

    assert_equal(
        mapped(lambda v: next_square(v)[0], om.int64, NUMBERS),
        np.ceil(NUMBERS**0.5).astype(int) ** 2,
    )


def test_a_slice_may_not():
    def prefix(n):
        for k in range(9):
            if k > n:
                return range(k)
        raise ValueError

    with pytest.raises(om.CompileError, match="made in a loop that has ended"):
        mapped(lambda n: len(prefix(n)), om.int64, [1])


def test_tensors_can_be_iterated_and_unpacked():
    def digest(pixel, weights):
        red, green, blue = pixel
        total = sum(p * w for p, w in zip(pixel, weights, strict=True)) + red - green * blue
        for k, value in enumerate(reversed(pixel), 5):
            total = total * k + value
        return total + max(v for v in weights)

    @om.op
    def digests(image: om.Tensor, weights: om.Tensor):
        out = om.empty(len(image), om.int64)
        for i in om.foreach(out.size):
            out[i] = digest(image[i], weights)
        return out

    image = NUMBERS.reshape(-1, 3)
    assert digests(image, image[0]).tolist() == [digest(pixel, image[0]) for pixel in image]
    with pytest.raises(ValueError, match="unpack"):
        digests(image[:, :2], image[0])


class Near(NamedTuple):  # noqa: PLW1641
    value: int

    def __eq__(self, other):
        return abs(self.value - other.value) < 10

    def __rmul__(self, factor):
        return Near(self.value * factor)


def test_a_named_tuple_keeps_its_own_operators():
    def is_near(n):
        return n * Near(2) == Near(40)

    assert mapped(is_near, om.bool, NUMBERS).tolist() == list(map(is_near, NUMBERS.tolist()))
