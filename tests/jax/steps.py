"""Data-parallel evaluation steps, written as users write them."""

import re

import jax

from tests.jax.updates import make_update_step, stack_trees

REPLICATED = jax.P()
SHARDED = jax.P("data")


def make_mesh(axis_type, devices=None):
    """Create a mesh with the single axis "data", by default over all CPU devices."""
    devices = devices or jax.devices("cpu")
    return jax.make_mesh((len(devices),), ("data",), (axis_type,), devices=devices)


def put_on_mesh(tree, mesh, spec):
    """Put the arrays of `tree` on `mesh`. Each process supplies the shards of its devices."""
    sharding = jax.NamedSharding(mesh, spec)
    return jax.tree.map(
        lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__),
        jax.device_get(tree),
    )


def make_device_states(metric, device_count):
    """Return a stack of `device_count` empty states."""
    return stack_trees([metric.init()] * device_count)


def make_sharded_jit_step(metric, mesh):
    """Return a jitted step for sharded batches, and its replicated initial state."""
    step = jax.jit(make_update_step(metric), donate_argnums=0)
    return step, put_on_mesh(metric.init(), mesh, REPLICATED)


def make_shard_map_step(metric, mesh):
    """Return a step that updates one state on each device, and the stacked initial states."""

    @jax.shard_map(mesh=mesh, in_specs=SHARDED, out_specs=SHARDED)
    def update_shard(states, batch):
        state = make_update_step(metric)(jax.tree.map(lambda leaf: leaf[0], states), batch)
        return jax.tree.map(lambda leaf: leaf[None], state)

    states = put_on_mesh(make_device_states(metric, mesh.size), mesh, SHARDED)
    return jax.jit(update_shard, donate_argnums=0), states


def list_collective_shapes(compiled):
    """Return the result shape of each HLO operation that transfers data between devices."""
    collectives = "all-gather|all-reduce|all-to-all|reduce-scatter|collective-\\w+"
    return re.findall(rf"= (.*?) (?:{collectives})[\w-]*\(", compiled.as_text())
