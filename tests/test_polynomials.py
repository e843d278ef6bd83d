"""Polynomials, convolution of vectors, and windows."""

import pytest
from call_checks import checks_of, each, raises, table, without_a_row

from pullback.numpy import polynomials, signals

CALLS = table(
    each(
        "convolve(v, w, '{}'); convolve(w, v, '{}'); correlate(v, w, '{}'); correlate(w, z[0], '{}')",
        "full same valid",
    ),
    each("{}(0); {}(1); {}(6); {}(7)", "bartlett blackman hamming hanning"),
    each("{}(v, w); {}(w[:1], v)", "polyadd polysub polymul"),
    """
    convolve(i, i[:3]) => convolve(i, i[:3]) * 1.0
    correlate(i, i[:3], preferred_element_type=int32) => correlate(i, i[:3])
    vander(w); vander(i, 3, True); vander(z[0], 2); vander(w, 0); poly(w); poly(z[0]); poly(w[:0])
    poly(m[:3, :3]).real; polyder(v); polyder(v, 3); polyder(w, 0); polyder(w, 5) => w[:0]; polyint(v)
    polyint(w, 3, v[:3]); polyint(w, 2, 5); polyint(w, 0); polyval(w, m); polyval(i, 2); polyval(w[:0], v)
    polyval(m, p[:6]); polyval(long[0, :70], p); polyval(v, p, unroll=2) => polyval(v, p); polyval(w[:1], v)
    polydiv(v, p[:3] + 1)[0]; polydiv(v, p[:3] + 1)[1][-2:]; polydiv(w, v); polydiv(w, p[:1])[0]
    polyfit(v, p, 2); polyfit(v[:5], m, 1, w=p[:5], cov=True); polyfit(v, p, 1, cov="unscaled")
    polyfit(v, p, 2, full=True)[:4]; sort(abs(roots(w, strip_zeros=False))) => sort(abs(roots(w)))
    sort(abs(roots(pad(w, (2, 1)), strip_zeros=False))) => append(sort(abs(roots(pad(w, 1)))), [nan, nan])
    """,
)
EAGER = table("""
    sort(roots(array([0, 1, -3, 2, 0])).real) => array([0., 1, 2]); roots(zeros(2)) => zeros(0, complex)
    polymul(pad(w, 1), v, trim_leading_zeros=True) => polymul(pad(w, 1), v)
    polydiv(v, p[:3] + 1, trim_leading_zeros=True) => polydiv(v, p[:3] + 1)[0], polydiv(v, p[:3] + 1)[1][-2:]
""")


@checks_of(CALLS, EAGER)
def test_matches_numpy(check, call):
    check(call)


def test_every_function_has_a_row():
    assert not without_a_row(polynomials.__all__ + signals.__all__, CALLS)


@raises(
    ("convolve(v, v[:0])", ValueError, "cannot be empty"),
    ("correlate(v, v, 'half')", ValueError, "mode"),
    ("vander(m)", ValueError, "one-dimensional"),
    ("polyder(v, -1)", ValueError, "non-negative"),
    ("polyint(v, 2, w)", ValueError, "k must be"),
    ("polyfit(v, w, 1)", TypeError, "same length"),
    ("polyfit(w, w, 3, cov=True)", ValueError, "more than 4 points"),
)
def test_refuses(call, error, words):
    with pytest.raises(error, match=words):
        call.ours(*call.operands)
