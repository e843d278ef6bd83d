"""orbax, with which flax saves models: a manager of several steps, and restoring into an abstract model."""

import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx
from flax.training import checkpoints

model = nnx.Linear(3, 2, param_dtype=jnp.bfloat16, rngs=nnx.Rngs(0))
graph, abstract = nnx.split(nnx.eval_shape(lambda: model))
x = jnp.ones(3)

with tempfile.TemporaryDirectory() as folder:
    with ocp.CheckpointManager(folder, options=ocp.CheckpointManagerOptions(max_to_keep=2)) as manager:
        for step in range(3):
            model.bias[...] += 1
            manager.save(step, args=ocp.args.StandardSave(nnx.state(model)))
        manager.wait_until_finished()
        assert sorted(manager.all_steps()) == [1, 2]
        restored = nnx.merge(graph, manager.restore(2, args=ocp.args.StandardRestore(abstract)))
assert isinstance(restored.bias[...], jax.Array) and restored.bias[...].tolist() == [3, 3]
np.testing.assert_array_equal(restored(x), model(x))

with tempfile.TemporaryDirectory() as folder:
    checkpoints.save_checkpoint(folder, {"x": x, "step": 7}, step=7)
    found = checkpoints.restore_checkpoint(folder, {"x": 0 * x, "step": 0})
assert found["step"] == 7 and found["x"].tolist() == [1, 1, 1]
print("ok")
