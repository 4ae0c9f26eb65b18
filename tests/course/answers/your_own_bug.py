"""Other right answers to lesson 10's mysteries, and the false fixes."""

from autograd_clinic.course.lessons.your_own_bug import BALANCING, FLIGHT, MATCHING, SHAKING, WALK

RETAIN = ("backward()", "backward(retain_graph=True)")
FUSE = (
    "optimizer.step()",
    "torch.optim.SGD(optimizer.param_groups[0]['params'], fused=True).step()",
)

CORRECT = {
    "mystery-1": {
        "the pilot sees a clone": FLIGHT.starter.replace("(position)", "(position.clone())"),
    },
    "mystery-2": {
        "normalises by hand": """
            def align(encoder, classes, optimizer, batches):
                for x, labels in batches:
                    scores = F.linear(encoder(x), classes.weight) / classes.weight.norm(dim=1)
                    F.cross_entropy(2 * scores, labels).backward()
                    optimizer.step()
                    optimizer.zero_grad()
        """,
    },
    "mystery-3": {
        "detaches, and keeps retain_graph": BALANCING.starter.replace("* loss", "* loss.detach()"),
    },
    "mystery-4": {
        "looks up a clone": WALK.starter.replace("table(cursor)", "table(cursor.clone())"),
    },
    "mystery-5": {
        "never writes the noise": """
            def shaken_step(model, optimizer, x, y, noise):
                pairs = zip(model.named_parameters(), noise)
                shaken = {name: weight + shake for (name, weight), shake in pairs}
                optimizer.zero_grad()
                F.mse_loss(torch.func.functional_call(model, shaken, x), y).backward()
                optimizer.step()
        """,
    },
}

WRONG = {
    "mystery-1": {
        ".data": (FLIGHT.starter.replace("position +=", "position.data +="), "no gradient reaches"),
        "mends the wrong line": (
            FLIGHT.starter.replace("velocity *=", "velocity = velocity *"),
            "Backward fails",
        ),
        "detaches too much": (
            FLIGHT.solution.replace("(position)", "(position.detach())"),
            "too much is detached",
        ),
        "drops the velocity": (FLIGHT.solution.replace("0.9", "0"), "dropped"),
        "constant": ("def fly(pilot, start, steps):\n    return 0 * start", "constant"),
    },
    "mystery-2": {
        "retain_graph": (MATCHING.starter.replace(*RETAIN), "retain_graph"),
        "fused step": (MATCHING.starter.replace(*RETAIN).replace(*FUSE), "fused update"),
        ".data": (MATCHING.starter.replace(".weight", ".weight.data"), "No gradient reaches"),
        "detaches too much": (
            MATCHING.starter.replace("dim=1)", "dim=1).detach()"),
            "No gradient reaches",
        ),
        "drops the scale": (MATCHING.solution.replace("*= 2", "*= 1"), "how the loss is computed"),
        "skips steps": (MATCHING.starter.replace("in batches", "in batches[:1]"), "skipped"),
    },
    "mystery-3": {
        "retain_graph": (BALANCING.starter, "retain_graph"),
        "only drops retain_graph": (BALANCING.starter.replace("retain_graph=True", ""), "freed"),
        "fused step": (BALANCING.starter.replace(*FUSE), "fused update"),
        "drops the average": (
            BALANCING.solution.replace("loss / typical", "loss"),
            "average is dropped",
        ),
        "detaches too much": (
            BALANCING.solution.replace("(loss /", "(loss.detach() /"),
            "no graph",
        ),
        "skips steps": (BALANCING.starter.replace("in batches", "in batches[:1]"), "skipped"),
    },
    "mystery-4": {
        ".data": (WALK.starter.replace("cursor += 1", "cursor.data += 1"), "`.data`"),
        "mends the wrong line": (WALK.starter.replace("tanh_", "tanh"), "Backward fails"),
        "detaches too much": (
            WALK.starter.replace("table(cursor)", "table(cursor).detach()"),
            "No gradient reaches",
        ),
        "moves the caller's start": (
            WALK.starter.replace("start.clone()", "start").replace("(cursor)", "(cursor.clone())"),
            "the change in start",
        ),
        "stops the cursor": (WALK.starter.replace("+= 1", "= cursor"), "no longer moves"),
        "drops the summary": (WALK.solution.replace("entry += summary", "pass"), "dropped"),
        "constant": ("def summarise(*given):\n    return torch.zeros(5, 4)", "constant"),
    },
    "mystery-5": {
        ".data": (SHAKING.starter, "`.data`"),
        "retain_graph": (SHAKING.starter.replace(*RETAIN), "`.data`"),
        "detach for .data": (
            SHAKING.starter.replace(".data -= shake", ".detach().sub_(shake)"),
            "Backward fails",
        ),
        "leaves the noise in": (SHAKING.starter.replace("-= shake", "= weight.data"), "stays"),
        "drops the noise": (SHAKING.solution.replace("= shake", "= 0"), "plain update"),
        "skips the step": (SHAKING.solution.replace("optimizer.step()", "pass"), "never calls"),
    },
}
