"""matplotlib and pandas take arrays as they take NumPy's, and give back what arrays can be made from."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.figure import Figure


def picture(x, field):
    figure = Figure()
    (lines, dots), (bars, image) = figure.subplots(2, 2)
    lines.errorbar(x, x * x, x / 4)
    lines.axhline(x[3])
    lines.set(xlim=(x.min(), x.max()), title=f"{x.max():.2f}")
    dots.scatter(x, -x, c=x, s=x + 1)
    bars.hist(x * x, bins=x)
    image.imshow(field)
    image.contour(x, x, field)
    figure.savefig(pixels := io.BytesIO(), format="raw")
    return pixels.getvalue()


x = jnp.arange(8.0)
field = jax.jit(jnp.outer)(x, x)
assert picture(x, field) == picture(np.array(x), np.array(field))

table = pd.DataFrame({"x": x, "odd": x % 2 == 1})
table["square"] = x * x
table.loc[0, "x"] = 10
assert x[0] == 0 and table["x"].dtype == np.float32
assert table.groupby("odd")["square"].sum().tolist() == [56, 84]
assert pd.Series(x).sum() == 28 and pd.DataFrame(field).shape == (8, 8)
np.testing.assert_array_equal(jnp.asarray(table[["square"]].to_numpy()), np.array(x * x)[:, None])
np.testing.assert_array_equal(jnp.asarray(table["square"]), x * x)
print("ok")
