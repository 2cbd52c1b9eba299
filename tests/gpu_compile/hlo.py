"""Count kernel launches and host synchronizations in the text of an optimized HLO module."""

import re
from collections import Counter
from typing import NamedTuple

_NON_KERNEL_OPCODES = {
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "after-all",
}
_COMPUTATION = re.compile(r"^(?:ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.DOTALL | re.MULTILINE)
_ENTRY_NAME = re.compile(r"^ENTRY %(\S+)", re.MULTILINE)
_OPCODE = re.compile(r"^\s+(?:ROOT )?%\S+ = .*?[\])}] ([a-z][a-z-]*)\(")
_TRIP_COUNT = re.compile(r'"known_trip_count":\{"n":"(\d+)"')
_CALLEE_ATTRIBUTE = re.compile(
    r"branch_computations=\{.*?\}|(?:condition|body|to_apply|_computation)=%[\w.-]+"
)


class OperationCounts(NamedTuple):
    unconditional_kernels: int  # a loop with a static trip count is counted as if unrolled
    loop_kernels: int  # in one iteration of each data-dependent loop
    branch_kernels: int  # in all branches of all conditionals
    host_syncs: int  # one per data-dependent loop and per conditional


def count_operations(hlo_text: str) -> OperationCounts:
    """Walk the call graph from the entry computation. A fusion counts as one kernel."""
    computations = {name: body.splitlines() for name, body in _COMPUTATION.findall(hlo_text)}
    counts = Counter()

    def visit_callees(instruction: str, category: str, multiplier: int) -> None:
        attributes = " ".join(_CALLEE_ATTRIBUTE.findall(instruction))
        for name in re.findall(r"%([\w.-]+)", attributes):
            visit_computation(name, category, multiplier)

    def visit_computation(name: str, category: str, multiplier: int) -> None:
        for instruction in computations[name]:
            opcode_match = _OPCODE.match(instruction)
            if not opcode_match or opcode_match[1] in _NON_KERNEL_OPCODES:
                continue
            opcode = opcode_match[1]
            if opcode == "while" and (trip_count := _TRIP_COUNT.search(instruction)):
                visit_callees(instruction, category, multiplier * int(trip_count[1]))
            elif opcode == "while":
                counts["host_syncs"] += multiplier
                visit_callees(instruction, "loop_kernels", multiplier)
            elif opcode == "conditional":
                counts["host_syncs"] += multiplier
                visit_callees(instruction, "branch_kernels", multiplier)
            elif opcode == "call":
                visit_callees(instruction, category, multiplier)
            else:
                counts[category] += multiplier

    visit_computation(_ENTRY_NAME.search(hlo_text)[1], "unconditional_kernels", 1)
    return OperationCounts(*(counts[field] for field in OperationCounts._fields))
