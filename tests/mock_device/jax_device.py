"""Make JAX on the CPU take the code paths of a GPU, and reproduce a GPU's float32 division."""

import jax
from jax._src.interpreters import mlir

from tests.mock_device import OPERATION_COUNTS


def install_device():
    jax.default_backend = lambda: "gpu"
    jax.lax.platform_dependent = _call_cuda_branch
    mlir.register_lowering(jax.lax.div_p, _lower_division, platform="cpu")


def _call_cuda_branch(*operands, default, **branch_by_platform):
    return branch_by_platform.get("cuda", default)(*operands)


def _lower_division(context, *operands):
    """Multiply float32 by the reciprocal, as a GPU does, so that 41 / 41 is not exactly 1."""
    (output,), hlo = context.avals_out, mlir.hlo
    numerator, denominator = mlir.multi_broadcast_in_dim(
        context, operands, context.avals_in, output.shape, output.sharding
    )
    if output.dtype != "float32":
        return [hlo.divide(numerator, denominator)]
    reciprocal = hlo.divide(mlir.full_like_aval(context, 1, output), denominator)
    return [hlo.multiply(numerator, reciprocal)]


def patch_control_flow(monkeypatch):
    """Count each evaluated loop or branch predicate as a host synchronization.

    On a GPU the host reads every predicate, except that of a loop with a static trip count.
    """
    while_loop, fori_loop, switch = jax.lax.while_loop, jax.lax.fori_loop, jax.lax.switch

    def record_sync(predicate):
        jax.debug.callback(lambda: OPERATION_COUNTS.update(["host_syncs"]))
        return predicate

    def run_while_loop(condition, body, initial_carry):
        return while_loop(lambda carry: record_sync(condition(carry)), body, initial_carry)

    def run_fori_loop(start, stop, body, initial_carry, **options):
        if isinstance(stop, int):
            return fori_loop(start, stop, body, initial_carry, **options)

        def run_iteration(state):
            index, carry = state
            return index + 1, body(index, carry)

        return run_while_loop(lambda state: state[0] < stop, run_iteration, (start, initial_carry))[
            1
        ]

    def run_switch(index, branches, *operands):
        return switch(record_sync(index), branches, *operands)

    def run_cond(predicate, if_true, if_false, *operands):
        return run_switch(predicate.astype("int32"), [if_false, if_true], *operands)

    monkeypatch.setattr(jax.lax, "while_loop", run_while_loop)
    monkeypatch.setattr(jax.lax, "fori_loop", run_fori_loop)
    monkeypatch.setattr(jax.lax, "cond", run_cond)
    monkeypatch.setattr(jax.lax, "switch", run_switch)
    jax.clear_caches()
