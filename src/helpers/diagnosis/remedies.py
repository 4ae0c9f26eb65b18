"""The edits that fit each cause: one for each thing that the author is likely to have meant."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..trace import BUFFER_BROADCAST, Incident, Write
from .causes import Cause, carries_state, follows_another_loss, is_refused_write, is_remade
from .wording import quoted_link, quoted_name

_OPERATORS = {
    "add_": "+",
    "sub_": "-",
    "mul_": "*",
    "div_": "/",
    "__iand__": "&",
    "__ior__": "|",
    "__ixor__": "^",
    "__ilshift__": "<<",
    "__irshift__": ">>",
}
# These two groups have no out-of-place twin, as `add_` has in `add`.
_REFILLS = {
    *("copy_", "fill_", "zero_", "set_", "constant_", "random_", "uniform_", "kaiming_uniform_"),
    *("normal_", "log_normal_", "cauchy_", "exponential_", "geometric_"),
}
_WITHOUT_TWIN = {"fill_diagonal_", "resize_", "apply_", "map_", "map2_"}


def remedies_for(incident: Incident, cause: Cause, link: str | None) -> Iterator[str]:
    name = quoted_name(incident)
    match cause:
        case _ if incident.writes and incident.writes[0].operation == BUFFER_BROADCAST:
            yield (
                "DistributedDataParallel overwrites buffers at each forward pass: make one pass "
                "for each backward, or give it `broadcast_buffers=False`, so each keeps its own"
            )
        case _ if incident.kind == "stale" and (incident.counter.name or "").endswith(".grad"):
            yield f"build the loss from a `.clone()` of {name}, or from `torch.autograd.grad`"
        case Cause.CARRIED_STATE:
            yield from _cut_the_link(incident, link)
        case Cause.STEP:
            yield from _reorder_the_step(incident)
        case Cause.PARAMETER:
            yield "if the change is meant, make it before the first forward pass or after backward"
            yield f"if it must stay where it is, let the line that saves {name} use a `.clone()`"
            if incident.writes[0].via == "alias":
                yield "if the write was meant for a copy, add `.clone()`: `detach()` shares memory"
        case Cause.BUFFER | Cause.INPUT:
            yield _out_of_place(incident.writes[0])
            yield f"or keep the write, and let the line that saves {name} use a `.clone()`"
            if carries_state(incident):
                yield f"if steps should train apart, also detach {quoted_link(link)} between them"
        case Cause.ACTIVATION:
            yield _out_of_place(incident.writes[0])
        case Cause.VIEW if "no_grad mode" in (incident.error or ""):
            yield "if gradients should flow through the view, take it outside `torch.no_grad()`"
            yield "if they should not, move the write inside that block too"
        case Cause.VIEW if is_refused_write(incident):
            yield _out_of_place(incident.writes[0])
        case Cause.VIEW:
            yield "take a `.clone()` of the view before anything writes to it or to its base"
        case Cause.FREED:
            yield from _avoid_the_second_pass(incident, link)
        case Cause.LEAF:
            yield "if this is an update to a parameter, put it under `with torch.no_grad():`"
            yield f"if it is part of the forward pass, {_out_of_place(incident.writes[0])}"
        case Cause.UNTRACKED:
            yield from _stop_the_silent_write(incident, link)
        case Cause.UNKNOWN:
            yield "watch from the forward pass on, in one thread and without `torch.compile`"


def _cut_the_link(incident: Incident, link: str | None) -> Iterator[str]:
    name = quoted_link(link)
    if link and any((one.tensor or "").startswith(f"{link}[") for one in incident.links):
        name = f"every tensor in {name}"
    retains = incident.backward and incident.backward.retain_graph
    drop = " and drop `retain_graph=True`" if retains else ""
    if not is_remade(incident):
        yield f"if {name} is a fixed record, such as old log-probabilities, detach it{drop}"
        yield "if it should train the weights, compute it again in each step"
        return
    yield (
        f"to keep the value but not its history, detach {name} between steps{drop}; "
        "gradients then stop at that point"
    )
    yield "if the steps are unrelated, start each one from a fresh value"


def _reorder_the_step(incident: Incident) -> Iterator[str]:
    yield "run the forward pass for this loss after that `step()`, so that it uses the new weights"
    if follows_another_loss(incident):
        yield (
            "or do both backward passes before either step; if the losses train different "
            "networks, give each `inputs=` its own parameters, or it leaks into the other"
        )
    else:
        yield "or add the losses up and step once; that is one update, and trains differently"


def _out_of_place(write: Write) -> str:
    target, operation = write.through, write.operation
    line = write.site.text.replace(" ", "") if write.site else ""
    if write.site and write.site.library:
        return "this library call writes to a tensor that it is given; pass it a `.clone()`"
    if not operation.endswith("_"):  # so an argument or a module's setting asked for the write
        if target and re.search(r"\(.*\bout=(?!=)", line):
            return "drop `out=` and use the tensor that the call returns"
        if re.search(r"\binplace=(?!False)", line):
            return "drop `inplace=True` and use the tensor that the call returns"
        if re.search(rf"\b{re.escape(operation)}\(.*,True\)", line):
            return "drop the last argument, `inplace`, and use the tensor that the call returns"
        is_its_module = (write.module_type or "").lower() == operation.replace("_", "")
        if write.module and (is_its_module or operation not in line):
            return f"build `{write.module}` with `inplace=False`, or pass it a `.clone()`"
    if target is None and operation not in line:
        return "this call does the writing inside: move it before the save, or after backward"
    variable = target if target and _is_assignable(target, write) else None
    if variable and operation in _OPERATORS:
        return f"build a new tensor: `{variable} = {variable} {_OPERATORS[operation]} ...`"
    if variable and operation in _REFILLS:
        return f"give `{variable}` a new tensor each time, rather than refill the old one"
    if twin := _twin(operation):
        # A function such as `F.leaky_relu_(x)` need not be a method too.
        if variable and f"{operation}({variable}" not in line:
            return f"build a new tensor: `{variable} = {variable}.{twin}(...)`"
        if write.via is None:
            return f"call `{twin}` instead of `{operation}`, and use the tensor that it returns"
    return "build a new tensor (`torch.cat`, `torch.stack`, `torch.where`) or write to a `.clone()`"


def _twin(operation: str) -> str | None:
    """Return the name of the same operation out of place, if there is one."""
    if operation.endswith("__") or operation in _REFILLS or operation in _WITHOUT_TWIN:
        return None
    return operation[:-1] if operation.endswith("_") else None


def _is_assignable(target: str, write: Write) -> bool:
    """Tell whether assigning to the expression would replace a variable, and not write again."""
    is_part = write.operation == "__setitem__" or (target.endswith("]") and write.via is not None)
    return not is_part and not target.endswith((")", ".data", ".T"))


def _avoid_the_second_pass(incident: Incident, link: str | None) -> Iterator[str]:
    calls = {one.call for one in (incident.freed_by, incident.backward) if one}
    if "nested" in calls:
        yield "a reentrant checkpoint runs a backward pass of its own: use `use_reentrant=False`"
        yield "or pass what the function closes over to `checkpoint` as an argument"
        return
    if incident.freed_by and incident.freed_by.call == "grad" and not carries_state(incident):
        yield "if that gradient goes into a loss, give `autograd.grad` `create_graph=True`"
        yield "if it is only looked at, `retain_graph=True` there is enough"
        return
    if carries_state(incident):
        yield from _cut_the_link(incident, link)
    else:
        name = quoted_name(incident)
        yield f"if gradients should flow through {name}, compute it again for each backward pass"
        yield "if it is meant as a constant, detach it"
    yield "use `retain_graph=True` only if no optimizer step comes between the two passes"


def _stop_the_silent_write(incident: Incident, link: str | None) -> Iterator[str]:
    write, save = incident.writes[0], incident.save
    unchecked = save.unchecked if save else None
    is_parameter = incident.counter.role == "parameter"
    if is_parameter and carries_state(incident):
        yield from _cut_the_link(incident, link)
    elif write.optimizer:
        yield from _reorder_the_step(incident)
    elif write.concealed == "running-statistics":
        yield "call backward before the training-mode pass, or run that pass first"
    elif unchecked == "ctx-attribute":
        yield "keep a `.clone()` in the Function; `ctx.save_for_backward` makes PyTorch check it"
    elif is_parameter:
        yield "make the change before the forward pass or after backward"
    elif write.concealed:
        copy = "`.copy()` of the array" if write.concealed == "unseen" else "`.clone()`"
        yield f"move the write after backward, or write to a {copy}"
    elif unchecked == "checkpoint" and save and save.slot == "closure":
        # A new tensor under the old name would be no fix: the function looks the name up again.
        yield "move the write after backward"
        yield "or pass a `.clone()` of it to `checkpoint` as an argument, and use that inside"
    else:
        yield _out_of_place(write)
