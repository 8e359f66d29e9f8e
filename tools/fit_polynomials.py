"""Writes the coefficients of the CPU maths functions: `python tools/fit_polynomials.py`.

Each is a weighted least-squares fit on Chebyshev nodes, which is close to the minimax one.
Coefficients are rounded one at a time, lowest first, and the rest are fitted again.
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp

OUTPUT = Path(__file__).parent.parent / "src/opsmith/backends/maths/coefficients.py"
ERF_SPLIT, ERF_END, ERF_CENTRE = 0.875, {32: 4.0, 64: 6.0}, {32: 1.0, 64: 1.5}
ERFC_CENTRE, ERFC_END = 3.0, {32: 10.5, 64: 27.5}
GAMMA_SHIFT, STIRLING_START = 0.75, 8
NODES = 96

mp.mp.dps = 70


class Fit(NamedTuple):
    """`weight` turns an error in the polynomial into a relative error in the final result."""

    function: Callable[[Any], Any]
    weight: Callable[[Any], Any]
    low: float
    high: float
    terms: int


def odd_series(function: Callable[[Any], Any], reach: float, terms: int, known: list[Any]) -> Fit:
    """P with function(x) = x * (known[0] + ... + z**len(known) * P(z)), where z = x * x."""

    def ratio(z: Any) -> Any:
        return function(mp.sqrt(z)) / mp.sqrt(z)

    def rest(z: Any) -> Any:
        return (ratio(z) - sum(c * z**k for k, c in enumerate(known))) / z ** len(known)

    return Fit(rest, lambda z: z ** len(known) / ratio(z), 0, reach**2, terms)


def fits(bits: int) -> dict[str, Fit]:
    def terms(single: int, double: int) -> int:
        return single if bits == 32 else double

    def twice_atanh(s: Any) -> Any:
        return 2 * mp.atanh(s)

    centre, eighth = ERF_CENTRE[bits], 0.8  # a little over pi/4, as the quotient is rounded
    return {
        "exp": Fit(lambda r: (mp.expm1(r) - r) / r**2, abs, -0.3467, 0.3467, terms(5, 11)),
        "log": odd_series(twice_atanh, 0.1716, terms(3, 7), [2]),
        "long_log": odd_series(twice_atanh, 0.1716, terms(3, 8), [2, mp.mpf(2) / 3]),
        "sin": odd_series(mp.sin, eighth, terms(3, 6), [1]),
        "cos": Fit(lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, abs, 0, eighth**2, terms(4, 7)),
        "atan": odd_series(mp.atan, 1, terms(8, 20), [1]),
        "erf": Fit(
            lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
            lambda _: 1,
            0,
            ERF_SPLIT**2,
            terms(6, 12),
        ),
        "short_exp2": Fit(lambda r: (2**r - 1) / r, abs, -0.5, 0.5, terms(5, 11)),
        "log2_erfc": Fit(
            lambda t: mp.log(mp.erfc(t + centre), 2),
            lambda t: mp.erfc(t + centre),
            ERF_SPLIT - centre,
            ERF_END[bits] - centre,
            terms(7, 18),
        ),
        "sinh": odd_series(mp.sinh, 1, terms(3, 7), [1]),
        "erfc": erfc_fit(ERFC_END[bits], terms(10, 23)),
        **(gamma_fits() if bits == 64 else {}),
    }


def erfc_fit(end: float, terms: int) -> Fit:
    """P with exp(x**2) erfc(x) (1 + 2 x) = 1 + (1 + t) / 2 * P(t), where t = (x - c) / (x + c)."""

    def rest(t: Any) -> Any:
        x = ERFC_CENTRE * (1 + t) / (1 - t)
        return (mp.exp(x**2) * mp.erfc(x) * (1 + 2 * x) - 1) / ((1 + t) / 2)

    return Fit(rest, lambda t: (1 + t) / 2, -1, (end - ERFC_CENTRE) / (end + ERFC_CENTRE), terms)


def gamma_fits() -> dict[str, Fit]:
    def stirling(z: Any) -> Any:
        x = 1 / mp.sqrt(z)
        return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)

    return {
        "lgamma": Fit(
            lambda t: mp.loggamma(2 + t) / t, lambda _: 4, -GAMMA_SHIFT, 1 - GAMMA_SHIFT, 22
        ),
        "stirling": Fit(stirling, mp.sqrt, 0, 1 / STIRLING_START**2, 6),
        "sinpi": odd_series(lambda t: mp.sinpi(t) / mp.pi, 0.5, 8, [1]),
    }


def solve(fit: Fit, bits: int) -> tuple[list[float], float]:
    """The coefficients, and the largest weighted error in units of the last place."""
    middle, radius = (mp.mpf(fit.high) + fit.low) / 2, (mp.mpf(fit.high) - fit.low) / 2
    nodes = [middle + radius * mp.cospi((k + 0.5) / NODES) for k in range(NODES)]
    residuals = mp.matrix([fit.function(x) * fit.weight(x) for x in nodes])
    powers = mp.matrix([[x**k * fit.weight(x) for k in range(fit.terms)] for x in nodes])
    precision, found = 24 if bits == 32 else 53, []
    for k in range(fit.terms):
        best = mp.qr_solve(powers[:, k:], residuals)[0][0]
        with mp.workprec(precision):
            found.append(float(+best))
        residuals -= powers[:, k] * found[-1]
    return found, float(max(map(abs, residuals)) * 2**precision)


def main() -> None:
    lines = [
        '"""Written by tools/fit_polynomials.py. Coefficients start with the constant term."""\n',
        "from fractions import Fraction\n",
        f'PI = Fraction("{mp.nstr(mp.pi, 65)}")',
        f'LN2 = Fraction("{mp.nstr(mp.ln2, 45)}")',
        f'LN10 = Fraction("{mp.nstr(mp.ln10, 45)}")',
        f"ERF_SPLIT, ERF_END, ERF_CENTRE = {ERF_SPLIT}, {ERF_END}, {ERF_CENTRE}",
        f"ERFC_CENTRE, ERFC_END = {ERFC_CENTRE}, {ERFC_END}",
        f"GAMMA_SHIFT, STIRLING_START = {GAMMA_SHIFT}, {STIRLING_START}\n",
        "POLYNOMIALS: dict[tuple[str, int], tuple[float, ...]] = {",
    ]
    for bits in (32, 64):
        for name, fit in fits(bits).items():
            coefficients, error = solve(fit, bits)
            print(f"{name}, float{bits}: {error:.2g} ulp")
            lines.append(f'("{name}", {bits}): {tuple(coefficients)},')
    OUTPUT.write_text("\n".join([*lines, "}\n"]))
    subprocess.run([sys.executable, "-m", "ruff", "format", "-q", OUTPUT], check=True)


if __name__ == "__main__":
    main()
