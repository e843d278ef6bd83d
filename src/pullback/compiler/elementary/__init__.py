"""Elementary functions as straight-line arithmetic. Importing the package registers them with `scalar`.

Real functions are within 3.5 ULP everywhere. Run time and compile time both follow the number of operations,
so each definition uses few and lets NaN and infinities flow through the arithmetic where it can.
"""

from pullback.compiler.elementary import (
    bessel_functions,
    complex_arithmetic,
    complex_functions,
    error_functions,
    exponentials,
    gamma_functions,
    logarithms,
    normal_tails,
    powers,
    remainders,
    representation,
    trigonometry,
)
