"""One sentence for each moment. Backquotes mark the user's own names and code."""

from __future__ import annotations

from ...diagnosis.causes import is_refused_write
from ...trace import Incident, Write
from . import wording
from .story import Story
from .timeline import Moment, Timeline

PROTECTED = {"leaf": "a leaf that requires a gradient", "view": "a protected view"}


def caption(timeline: Timeline, index: int) -> str:
    """Say what happens at a moment."""
    story, moment = timeline.story, timeline.moments[index]
    match moment.kind:
        case "start":
            empty = len(timeline.moments) == 1
            text = "nothing was recorded" if empty else "recording starts, with an empty graph"
        case "backward":
            text = _backward(story, moment)
        case "visit":
            text = _visit(story, moment)
        case "failure":
            assert story.incident
            text = failure(story.incident)
        case "skip":
            operations = wording.count(len(moment.operations), "operation")
            steps = wording.steps(moment.first_step, moment.step)
            text = f"skipping ahead through {steps}: {operations}, {wording.tally(moment.writes)}"
        case _ if moment.writes:
            text = _writes(timeline, index)
        case "optimizer":
            text = f"`{wording.code(moment.site, 'step()')}` runs"
        case _:
            text = _forward(timeline, index)
    if index == len(timeline.moments) - 1 and index and not story.findings:
        needed = any(backward.visited for backward in story.trace.backwards)
        text += "; the run ends with nothing stale" if needed else "; the run ends"
    return wording.sentence(text)


def failure(incident: Incident) -> str:
    """Say what went wrong, at the moment when it came to light."""
    tensor, node = wording.tensor(incident.counter), incident.node_name or "a node"
    if is_refused_write(incident):
        return f"PyTorch refuses to overwrite {tensor}, which is {PROTECTED[incident.kind]}"
    if incident.kind == "view":
        return f"PyTorch refuses to use a protected view, since {tensor} was overwritten"
    if incident.kind == "freed":
        earlier = wording.line(incident.freed_by.site if incident.freed_by else None)
        return f"backward stops at {node}: the backward pass on {earlier} freed what it saved"
    if incident.kind == "silent":
        return f"no error, but {node} computes a wrong gradient from {tensor}, which has changed"
    versions = ""
    if incident.save:
        versions = f" at version {incident.save.version}, finds version {incident.current_version}"
    return f"backward reaches {node}, which needs {tensor}{versions}, and stops"


def _forward(timeline: Timeline, index: int) -> str:
    story, operations = timeline.story, timeline.moments[index].operations
    if len(operations) > 1:
        where = wording.lines(op.site for op in operations) or "library code"
        return f"forward runs {wording.count(len(operations), 'more operation')}, on {where}"
    (operation,) = operations
    subject = f"`{wording.operation(operation)}`" + (
        f" in `{operation.module}`" if operation.module else ""
    )
    incident = story.incident
    if incident and incident.save and incident.save.tick == operation.tick:
        tensor = wording.tensor(incident.counter)
        return f"{subject} saves {tensor} at version {incident.save.version}, for backward to use"
    for link in incident.links if incident else ():
        if link.used_by and link.made_by and link.used_by.tick == operation.tick:
            carried = f"`{link.tensor}`" if link.tensor else "a tensor"
            return (
                f"{subject} uses {carried} from training step {link.made_by.step}, "
                "which ties this step's graph to that one"
            )
    saved = [story.counter(save.counter) for save in story.saves_at.get(operation.tick, ())]
    if not saved:
        return f"{subject} joins the graph, and saves no tensor"
    saved.sort(key=lambda counter: counter.name is None)
    names = wording.listing([wording.tensor(counter) for counter in saved], "tensor")
    return f"{subject} joins the graph, and saves {names} for backward"


def _writes(timeline: Timeline, index: int) -> str:
    story, moment = timeline.story, timeline.moments[index]
    culprit = story.culprit
    guilty = culprit is not None and not story.refused and timeline.at(culprit.tick) == index
    if len(moment.operations) > 1 and not guilty:
        return f"{_forward(timeline, index)}, with {wording.tally(moment.writes)}"
    counters = list(dict.fromkeys(write.counter for write in moment.writes))
    counters.sort(key=lambda key: (key not in story.watched, story.counter(key).name is None))
    first = culprit.counter if culprit and culprit.counter in counters else counters[0]
    own = [write for write in moment.writes if write.counter == first]
    write = culprit if culprit and guilty else own[0]
    fresh = story.counter(first).role == "parameter" and not (guilty or write.optimizer)
    verb = (
        "initialises" if fresh and write.tick < min(story.operations, default=0) else "overwrites"
    )
    text = f"{writer(write, 60)} {verb} {wording.tensor(story.counter(first))}"
    if write.via:
        text += f" through {'a view' if write.via == 'view' else 'an alias'}"
    before, after = own[0].before, own[-1].after
    change = f"version {before} → {after}" if after > before else f"version stays {before}"
    many = f", {wording.tally(own)}" if len(own) > 1 or own[0].count != 1 else ""
    text += f" ({change}{many})"
    if len(counters) > 1:
        text += f" and {wording.count(len(counters) - 1, 'other tensor')}"
    if guilty and story.incident:
        text += _consequence(story.incident)
        if len(story.culprits) > len(own):
            text += f"; in all there will be {all_writes(story)}"
    elif story.incident and story.incident.save and story.incident.save.tick == write.tick:
        text += ", and saves it for backward"
    return text


def all_writes(story: Story) -> str:
    """Return "3,584 writes, line 12", or nothing if a single call did the harm."""
    writes = story.culprits
    if len(writes) < 2 and all(write.count == 1 or write.optimizer for write in writes):
        return ""
    return f"{wording.tally(writes)}, {wording.lines(w.site for w in writes)}".strip(", ")


def writer(write: Write, limit: int) -> str:
    """Return the code that made a write, or say that it was not seen."""
    if write.site is None:
        return "code outside PyTorch"
    return f"`{wording.clip(wording.code(write.site, write.operation), limit)}`"


def _consequence(incident: Incident) -> str:
    node = incident.node_name or "a node"
    if incident.kind == "silent":
        return f", so what {node} saved has changed, and nothing will check"
    return f", so what {node} saved is now stale"


def _backward(story: Story, moment: Moment) -> str:
    call = f"`{wording.clip(wording.code(moment.site, 'backward()'), 60)}`"
    keeps = moment.backward is not None and moment.backward.retain_graph
    effect = "keeping" if keeps else "freeing"
    return f"{call} starts to walk the graph in reverse, {effect} saved tensors as it goes"


def _visit(story: Story, moment: Moment) -> str:
    assert moment.group and moment.backward
    group = moment.group
    node = story.trace.nodes[group.nodes[-1]]
    if story.is_leaf(node.id):
        return f"the gradient arrives at {f'`{node.tensor}`' if node.tensor else 'a leaf'}"
    passed = set(moment.backward.visited).intersection(group.nodes)
    where = wording.count(len(passed), "folded node") if group.folded else node.name
    if node.id not in passed and not group.folded:
        where = f"part of the operation that ends in {node.name}"
    step = story.step_of(node.id)
    if 0 < step < moment.step:
        where += f", back in training step {step}"
    saves = [
        save for other in group.nodes if other in passed for save in story.saves_of.get(other, ())
    ]
    if not saves:
        return f"backward passes {where}, with no saved tensor to check"
    saves.sort(key=lambda save: save.counter not in story.watched)
    counter = story.counter(saves[0].counter)
    what = f"{wording.tensor(counter)} at version {saves[0].version}"
    if len(saves) > 1:
        what += f" and {wording.count(len(saves) - 1, 'other saved tensor')}"
    them = "it" if len(saves) == 1 else "them"
    fate = "keeps" if moment.backward.retain_graph else "frees"
    return f"backward passes {where}, uses {what}, and {fate} {them}"
