"""Control flow that is ordinary Python for eager libraries, and stays on the device for JAX.

A `state` is any pytree of arrays. Its shapes and dtypes must not change between steps, and at
least one of its arrays must derive from the input data (see `mark_device_varying`).
"""

import contextlib
import contextvars
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from arraymetrics._array.backend import (
    HOST,
    full,
    get_library,
    get_namespace,
    get_tuning,
    has_fixed_shapes,
    is_traced,
)
from arraymetrics._array.indexing import get_item, set_item
from arraymetrics._array.pytree import get_first_leaf, list_leaves, map_leaves
from arraymetrics._array.threads import count_usable_cores
from arraymetrics._array.typing import Array, InputArray, as_native

State = TypeVar("State")

_ROUND_ITEMS_PER_THREAD = 16


def mark_device_varying(state: State, *inputs: Any) -> State:
    """Mark all of `state` as varying over each mesh axis that any of the arguments varies over.

    Inside `shard_map`, the type of a JAX array records whether it differs between devices. JAX
    rejects a loop whose state starts as a constant and becomes a per-device value, because its
    type changes. Outside `shard_map` this function has no effect.
    """
    import jax

    def get_varying_axes(array: jax.Array) -> frozenset[Any]:
        array_type: Any = jax.typeof(array)
        if hasattr(array_type, "manual_axis_type"):
            return array_type.manual_axis_type.varying
        return array_type.vma  # older versions of JAX

    required_axes = frozenset().union(*map(get_varying_axes, jax.tree.leaves((state, inputs))))

    def mark_array(array: jax.Array) -> jax.Array:
        missing_axes = required_axes - get_varying_axes(array)
        return jax.lax.pcast(array, tuple(missing_axes), to="varying") if missing_axes else array

    return jax.tree.map(mark_array, state)


def while_loop(
    condition: Callable[[State], Array], step: Callable[[State], State], state: State
) -> State:
    """Repeat `state = step(state)` while `condition(state)` is true. JAX only."""
    import jax

    return jax.lax.while_loop(
        condition, lambda carry: mark_device_varying(step(carry), carry), mark_device_varying(state)
    )


def cond(condition: Array, update: Callable[[State], State], state: State) -> State:
    """Return `update(state)` if the scalar `condition` is true, else `state` without the work."""
    if not is_traced(condition):
        return update(state) if condition else state
    import jax

    return jax.lax.cond(
        condition,
        lambda carry: mark_device_varying(update(carry), carry),
        lambda carry: carry,
        mark_device_varying(state, condition),
    )


def dispatch_by_platform(on_cpu: Callable[[], State], on_accelerator: Callable[[], State]) -> State:
    """Call one of two equivalent functions, which JAX selects at compile time. JAX only."""
    import jax

    return jax.lax.platform_dependent(cpu=on_cpu, default=on_accelerator)


def sum_terms(
    compute_term: Callable[[Any, Array], Array], rows: Any, counts: Array, max_count: int
) -> Array:
    """Sum `compute_term(row, index)` over the indices below `max_count`, for each row. JAX only.

    An accelerator computes all terms in one fused kernel. XLA's CPU backend would store all terms
    before adding them, so a CPU runs a loop, which skips the terms that are 0.

    Args:
        compute_term: Maps one row of `rows` and a scalar to an array.
        rows: A pytree of arrays that share axis 0.
        counts: `[rows]`. A row's terms from this index on must be 0.
        max_count: An upper bound on `counts`.
    """
    import jax

    xp, row_count = get_namespace(counts), counts.shape[0]
    first_index = xp.zeros((), counts.dtype)
    compute_term = jax.jit(compute_term)  # so that it is traced once for its three uses

    def compute_term_at(row_index: Array, index: Array) -> Array:
        return compute_term(map_leaves(lambda x: get_item(x, row_index), rows), index)

    def add_term(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        row_index, index, totals = carry
        total = get_item(totals, row_index) + compute_term_at(row_index, index)
        is_last = index + 1 >= get_item(counts, row_index)
        totals = set_item(totals, row_index, total)
        return xp.where(is_last, row_index + 1, row_index), xp.where(is_last, 0, index + 1), totals

    def sum_sequentially() -> Array:
        term = jax.eval_shape(compute_term_at, first_index, first_index)
        zeros = xp.zeros((row_count, *term.shape), term.dtype)
        initial = mark_device_varying((first_index, first_index, zeros), rows, counts)
        return while_loop(lambda carry: carry[0] < row_count, add_term, initial)[2]

    def sum_row(row: Any) -> Any:
        indices = xp.arange(max_count, dtype=counts.dtype)
        terms = as_native(jax.vmap(compute_term, (None, 0))(row, indices))
        return terms.sum(axis=0, dtype=terms.dtype)

    return dispatch_by_platform(sum_sequentially, lambda: jax.vmap(sum_row)(rows))


def get_thread_count(like: InputArray) -> int:
    """Return the maximum number of threads that `map_concurrently` uses for arrays like `like`."""
    if get_library(like) != "numpy":
        return 1
    return min(count_usable_cores(), get_tuning(like).threads)


def map_concurrently(
    function: Callable[[Any], Any], items: Sequence[Any], like: InputArray
) -> list[Any]:
    """Return `[function(item) for item in items]`, from a thread pool if `like` is a NumPy array.

    NumPy uses one core per call, whereas the other libraries parallelize their operations.
    """
    if len(items) < 2 or (thread_count := min(len(items), get_thread_count(like))) < 2:
        return [function(item) for item in items]
    futures = []
    with contextlib.ExitStack() as stack:
        # Once interpreter shutdown has begun, as in `atexit`, both the import and `submit` raise.
        # The calling thread then processes the items that the pool has not accepted.
        with contextlib.suppress(RuntimeError):
            from concurrent.futures import ThreadPoolExecutor

            pool = ThreadPoolExecutor(thread_count)
            stack.callback(pool.shutdown, cancel_futures=True)
            for item in items:  # the context passes the caller's `np.errstate` to the threads
                futures.append(pool.submit(contextvars.copy_context().run, function, item))
        results = [future.result() for future in futures]
    return results + [function(item) for item in items[len(results) :]]


def iter_concurrently(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """Yield the results of `map_concurrently` on the host in rounds, so that progress can show."""
    round_size = _ROUND_ITEMS_PER_THREAD * get_thread_count(HOST)
    for start in range(0, len(items), round_size):
        yield from map_concurrently(function, items[start : start + round_size], HOST)


def map_groups(
    function: Callable[[Any], Any], rows: Any, max_rows: int, use_threads: bool = False
) -> Any:
    """Apply `function` to equally large groups of rows, and concatenate the results.

    Args:
        function: Maps a group to a pytree of arrays with one row for each row of the group.
        rows: A non-empty pytree of arrays that share axis 0.
        max_rows: The group size is the largest divisor of the row count that is at most this.
        use_threads: Whether a group is enough work to justify `map_concurrently`.
    """
    like = get_first_leaf(rows)
    row_count = like.shape[0]
    size = max(size for size in range(1, min(max_rows, row_count) + 1) if row_count % size == 0)
    if size == row_count:
        return function(rows)
    if has_fixed_shapes(like):
        import jax

        groups = map_leaves(lambda x: x.reshape(row_count // size, size, *x.shape[1:]), rows)
        grouped_results = jax.lax.map(function, groups)
        return map_leaves(lambda x: x.reshape(row_count, *x.shape[2:]), grouped_results)
    slices = [(slice(start, start + size), ...) for start in range(0, row_count, size)]
    groups = [map_leaves(operator.itemgetter(group_slice), rows) for group_slice in slices]
    if use_threads:
        results = map_concurrently(function, groups, like)
        return map_leaves(lambda *arrays: get_namespace(like).concat(arrays), *results)
    # Concatenating would need twice the memory of the outputs.
    outputs = None
    for group_slice, result in zip(slices, map(function, groups), strict=True):
        if outputs is None:
            outputs = map_leaves(lambda x: full((row_count, *x.shape[1:]), 0, x), result)
        for output, array in zip(list_leaves(outputs), list_leaves(result), strict=True):
            output[group_slice] = array
    return outputs
