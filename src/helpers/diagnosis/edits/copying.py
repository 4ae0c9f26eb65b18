"""Edits that clone one tensor, so that the save and the write no longer share memory."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from . import flow, syntax
from .code import Expression, Node
from .edit import Change, Edit, replace
from .fault import Fault
from .out_of_place import can_be_rebound
from .syntax import assignment, base, callee, calls, last_name, method, method_edit, quote, text

_MOST_GUESSES = 3
_NAMESPACES = ("torch", "F", "nn", "self")


def copy_the_alias(fault: Fault) -> Iterator[Edit]:
    """Clone where `shown = probs.data` or `prompt = ids` only looks like a copy."""
    if fault.write and fault.write.site is None:
        yield from _copy_the_array(fault)
    if (written := _written(fault)) is None or not can_be_rebound(fault, base(written)):
        return
    name, sources = text(base(written)), reversed(flow.sources_of(fault.code, written))
    target, value = assignment(next((one for one in sources if name in flow.writes(one)), None))
    if value and text(target) == name and _is_alias(value):
        new = _copy_of(value)
        intent = f"write to a copy: {quote(syntax.assign(target, new))}"
        is_slip = fault.is_parameter and not isinstance(value, cst.Name)
        when = "the write was meant for a copy" if is_slip else ""
        yield Edit(intent, [replace(value, new)], when, mends_a_slip=is_slip)


def copy_before_the_write(fault: Fault) -> Iterator[Edit]:
    """Put `x = x.clone()` above `x[0] = 0`."""
    if (written := _written(fault)) is None:
        return
    statement, targets = fault.code.statement(written), [base(written)]
    if isinstance(written, cst.Subscript) and isinstance(written.value, cst.Subscript):
        targets.insert(0, written.value)  # `levels[k][0] = 0` writes to an item of a list
    for target in targets:
        if isinstance(target, cst.Subscript) or can_be_rebound(fault, target):
            new = syntax.assign(target, method(target, "clone"))
            intent = f"write to a copy: put {quote(new)} before line {fault.code.line(statement)}"
            yield Edit(intent, [Change(statement, before=[syntax.line(new)])])


def copy_what_is_saved(fault: Fault) -> Iterator[Edit]:
    """Save a clone, as in `q @ self.bank.clone()`, and leave the write as it is."""
    if fault.saver is None or (save := fault.incident.save) is None:
        return
    everywhere = [operand for saver in fault.all_savers for operand in _operands(saver)]
    named = [one for one in everywhere if _names_the_tensor(fault, one)]
    others = [one for one in _operands(fault.saver) if one not in named]
    if save.slot in ("mat2", "other", "vec", "batch2", "index", "target", "weight", "mask"):
        others.reverse()
    is_output = save.slot in ("result", "result0", "output")
    groups = [named, *([one] for one in others[:_MOST_GUESSES])]
    if is_output and isinstance(fault.saver, Expression):
        groups = [[fault.saver]]
    for group in filter(None, groups):
        verb = "hand on" if is_output else "save"
        why = f"keep the write, and let line {fault.code.line(group[0])} {verb} a copy"
        yield method_edit(why, "clone", group, is_guess=group is not named)


def copy_the_argument(fault: Fault) -> Iterator[Edit]:
    """Pass a clone, as in `prepare(x.clone())`, to a call that writes to what it is given."""
    for site in (fault.write.site, fault.write.caller) if fault.write else ():
        call = fault.code.node_at(site)
        if not isinstance(call, cst.Call) or callee(call).endswith("_"):
            continue
        for operand in _operands(call)[:_MOST_GUESSES]:
            new = method(operand, "clone")
            intent = f"{quote(call.func)} writes to what it is given, so give it {quote(new)}"
            is_sure = site and site.library and _names_the_tensor(fault, operand)
            yield Edit(intent, [replace(operand, new)], is_guess=not is_sure)


def pass_a_copy_to_the_checkpoint(fault: Fault) -> Iterator[Edit]:
    """Pass in a clone of what the function closes over, as backward reads that again."""
    function = fault.code.function(fault.saver)
    if not function or function.params.star_kwarg:
        return
    used = [one for one in flow.uses(function.body) if last_name(one) in fault.tensor_names]
    users = [
        call
        for call in calls(fault.code.file(function).module, "checkpoint")
        if call.args and last_name(call.args[0].value) == function.name.value
    ]
    if used and users:
        name, copy = cst.Name(last_name(used[0])), method(used[0], "clone")
        parameters = function.params.with_changes(params=[*function.params.params, cst.Param(name)])
        changes = [syntax.passing(copy, to=call) for call in users]
        changes += [replace(function.params, parameters), *(replace(one, name) for one in used)]
        yield Edit(f"pass {quote(copy)} to `checkpoint` as an argument", changes)


def _copy_the_array(fault: Fault) -> Iterator[Edit]:
    """Copy at each place where memory is shared with NumPy, as the write was not PyTorch's."""
    for call in fault.code.search("numpy", cst.Call):
        if name := {"numpy": "copy", "from_numpy": "clone"}.get(callee(call)):
            is_named = bool(flow.reads(call) & fault.tensor_names)
            why = "stop sharing memory with NumPy"
            yield method_edit(why, name, [call], is_guess=not is_named, mends_a_slip=is_named)


def _written(fault: Fault) -> Expression | None:
    """Return the expression that the writing line changes."""
    match fault.writer:
        case cst.AugAssign(target=target):
            return target
        case cst.Subscript() as item:
            return item
        case cst.Call() as call if fault.write and fault.write.through:
            spelled = "".join(fault.write.through.split())
            parts = [syntax.receiver(call), *syntax.arguments(call)]
            return next((part for part in parts if "".join(text(part).split()) == spelled), None)
    return None


def _is_alias(value: Expression) -> bool:
    """Tell a second name for a whole tensor from a slice, which is made to be written through."""
    is_cut_off = last_name(value) == "data" or bool(calls(value, "detach", "numpy"))
    return isinstance(value, cst.Name) or (is_cut_off and syntax.is_variable(base(value)))


def _copy_of(value: Expression) -> Expression:
    if isinstance(value, cst.Attribute) and value.attr.value == "data":
        value = method(value.value, "detach")
    return method(value, "copy" if calls(value, "numpy") else "clone")


def _operands(node: Node) -> list[Expression]:
    """Return the variables, or slices of them, that an operation is given."""
    parts = []
    match node:
        case cst.Call():
            parts = [arg.value for arg in node.args if not arg.star]
            owner = syntax.receiver(node)
            if owner and text(owner) not in _NAMESPACES and callee(node) != "apply":
                parts.insert(0, owner)
        case cst.BinaryOperation():
            parts = [node.left, node.right]
        case cst.AugAssign():
            parts = [node.value]
        case cst.Subscript():
            parts = [one.slice.value for one in node.slice if isinstance(one.slice, cst.Index)]
    behind = (_variable_behind(one) for part in parts for one in syntax.flattened(part))
    return [*filter(None, behind)]


def _variable_behind(node: Expression) -> Expression | None:
    if callee(node) == "detach":
        return node if syntax.is_variable(base(node)) else None
    if isinstance(node, cst.Subscript) or syntax.is_variable(node):
        return node
    return (inner := syntax.viewed(node)) and _variable_behind(inner)


def _names_the_tensor(fault: Fault, operand: Expression) -> bool:
    """Tell whether an operand is the tensor by name, or was defined as a view of it."""
    name = base(operand)
    if last_name(name) in fault.tensor_names:
        return True
    for target, value in map(assignment, reversed(flow.sources_of(fault.code, operand))):
        if value and text(target) == text(name):
            return last_name(base(value)) in fault.tensor_names
    return False
