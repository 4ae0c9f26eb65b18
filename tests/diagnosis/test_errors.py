"""The errors that PyTorch raises, through each way that code can be put together."""

import pytest

from tests.programs import MODES, assert_diagnosed

STALE = {
    "custom Function saves": """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, scale):
                ctx.save_for_backward(scale, x)
                return x * x * scale
            @staticmethod
            def backward(ctx, grad):
                scale, x = ctx.saved_tensors
                return 2 * x * grad * scale, None
        square = Square.apply
        h = torch.randn(3, requires_grad=True) * 1
        y = square(h, torch.ones(3))  # saves
        h.add_(1)  # writes
        y.sum().backward()  # needs
    """,
    "custom Function saves its output": """
        class Exp(torch.autograd.Function):
            @staticmethod
            def forward(x):
                return x.exp()
            @staticmethod
            def setup_context(ctx, inputs, output):
                ctx.save_for_backward(output)
            @staticmethod
            def backward(ctx, grad):
                return grad * ctx.saved_tensors[0]
        y = Exp.apply(torch.randn(3, requires_grad=True))  # saves
        y *= 2  # writes
        y.sum().backward()
    """,
    "write in a custom forward": """
        class Clip(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                x.clamp_(0, 0.5)  # writes
                return x.clone()
            @staticmethod
            def backward(ctx, grad):
                return grad
        h = torch.randn(3, requires_grad=True).sigmoid()  # saves
        Clip.apply(h).sum().backward()
    """,
    "mark_dirty after a write through NumPy": """
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                x.detach().numpy()[:] *= 2
                ctx.mark_dirty(x)
                return x
            @staticmethod
            def backward(ctx, grad):
                return 2 * grad
        h = torch.randn(3, requires_grad=True).sigmoid()  # saves
        g = Double.apply(h)  # writes
        g.sum().backward()
    """,
    "write in a custom backward": """
        class Reuse(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x
            @staticmethod
            def backward(ctx, grad):
                (x,) = ctx.saved_tensors
                return x.mul_(2 * grad)  # writes
        h = torch.randn(3, requires_grad=True).tanh()  # saves
        Reuse.apply(h).sum().backward()  # needs
    """,
    "write in a tensor hook": """
        mask = torch.ones(3)
        h = torch.randn(3, requires_grad=True) * mask  # saves
        y = h + 1
        def hook(grad):
            mask.zero_()  # writes
        y.register_hook(hook)
        y.sum().backward()  # needs
    """,
    "optimizer step in a gradient hook": """
        first, second = nn.Linear(3, 3), nn.Linear(3, 3)
        optimizer = torch.optim.SGD(first.parameters(), lr=0.1)
        first(torch.randn(2, 3)).sum().backward()
        h = first(torch.randn(2, 3, requires_grad=True))  # saves
        second.weight.register_post_accumulate_grad_hook(lambda _: optimizer.step())  # writes
        second(h).sum().backward()  # needs
    """,
    "reentrant checkpoint": """
        def block(x):
            h = x.sigmoid()  # saves
            h += 1  # writes
            return h
        y = checkpoint(block, torch.randn(3, requires_grad=True), use_reentrant=True)
        y.sum().backward()  # needs
    """,
    "input of a reentrant checkpoint": """
        h = torch.randn(3, requires_grad=True) + 1
        y = checkpoint(torch.sin, h, use_reentrant=True)  # saves
        h.mul_(2)  # writes
        y.sum().backward()
    """,
    "input of a non-reentrant checkpoint": """
        h = torch.randn(3, requires_grad=True) + 1
        y = checkpoint(lambda t: t.sin().cos(), h, use_reentrant=False)  # saves
        h.mul_(2)  # writes
        y.sum().backward()
    """,
    "autograd.grad": """
        x = torch.randn(3, requires_grad=True)
        other = torch.randn(3, requires_grad=True).exp()
        h = x.exp()  # saves
        other += 1
        h += 1  # writes
        torch.autograd.grad((h + other).sum(), x)  # needs
    """,
    "double backward": """
        x, weights = torch.randn(3, requires_grad=True), torch.randn(3)
        (g,) = torch.autograd.grad(x.sin(), x, weights, create_graph=True)  # saves
        weights.mul_(2)  # writes
        g.sum().backward()  # needs
    """,
    "backward with create_graph": """
        import warnings; warnings.filterwarnings("ignore", "Using backward")
        x, weights = torch.randn(3, requires_grad=True), torch.randn(3)
        x.sin().backward(weights, create_graph=True)  # saves
        weights.mul_(2)  # writes
        x.grad.sum().backward()  # needs
    """,
    "foreach optimizer": """
        net = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))
        optimizer = torch.optim.AdamW(net.parameters(), foreach=True)
        loss = net(torch.randn(4, 2)).sum()  # saves
        loss.backward(retain_graph=True)
        optimizer.step()  # writes
        loss.backward()  # needs
    """,
    "optimizer of the user's own": """
        class Descent(torch.optim.Optimizer):
            @torch.no_grad()
            def step(self):
                for p in self.param_groups[0]["params"]:
                    p.sub_(p.grad)  # writes
        net = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))
        optimizer = Descent(net.parameters(), {})
        loss = net(torch.randn(4, 2)).sum()  # saves
        loss.backward(retain_graph=True)
        optimizer.step()
        loss.backward()  # needs
    """,
    "foreach call": """
        a, b = torch.ones(3), torch.ones(3)
        y = torch.randn(3, requires_grad=True) * b  # saves
        torch._foreach_mul_([a, b], 2)  # writes
        y.sum().backward()
    """,
    "saved by a foreach call": """
        ys = torch._foreach_exp([torch.randn(3, requires_grad=True) for _ in range(2)])  # saves
        ys[1].add_(1)  # writes
        sum(ys).sum().backward()
    """,
    "out=": """
        values, order = torch.ones(3), torch.zeros(3, dtype=torch.long)
        y = torch.randn(3, requires_grad=True)[order]  # saves
        torch.sort(torch.randn(3), out=(values, order))  # writes
        y.sum().backward()
    """,
    "torch.ops": """
        h = torch.ops.aten.exp.default(torch.randn(3, requires_grad=True))  # saves
        torch.ops.aten.add_.Tensor(h, 1)  # writes
        h.sum().backward()
    """,
    "init function": """
        layer = nn.Linear(3, 3)
        y = layer(torch.randn(2, 3, requires_grad=True))  # saves
        nn.init.uniform_(layer.weight)  # writes
        y.sum().backward()
    """,
    "init function with no override": """
        layer = nn.Linear(3, 3)
        y = layer(torch.randn(2, 3, requires_grad=True))  # saves
        nn.init.orthogonal_(layer.weight)  # writes
        y.sum().backward()
    """,
    "autocast": """
        with torch.autocast("cpu", torch.bfloat16):
            h = nn.Linear(3, 3)(torch.randn(2, 3)).relu()  # saves
            h += 1  # writes
        h.sum().backward()
    """,
    "write in inference mode": """
        scale = torch.ones(3)
        y = torch.randn(3, requires_grad=True) * scale  # saves
        with torch.inference_mode():
            scratch = torch.ones(3).add_(1)
            scale.mul_(scratch)  # writes
        y.sum().backward()
    """,
    "sparse": """
        adjacency = torch.eye(3).to_sparse()
        y = torch.sparse.mm(adjacency, torch.randn(3, 2, requires_grad=True))  # saves
        adjacency.mul_(2)  # writes
        y.sum().backward()
    """,
    "sparse, through detach": """
        adjacency = torch.eye(3).to_sparse()
        y = torch.sparse.mm(adjacency, torch.randn(3, 2, requires_grad=True))  # saves
        adjacency.detach().mul_(2)  # writes
        y.sum().backward()
    """,
    "sparse, saved as an output": """
        values = torch.randn(2, requires_grad=True)
        matrix = torch.sparse_coo_tensor([[0, 1], [0, 1]], values, check_invariants=True)  # saves
        matrix.mul_(2)  # writes
        torch.sparse.mm(matrix, torch.ones(2, 2)).sum().backward()
    """,
    "saved by a write to a view": """
        h = torch.randn(2, 3, requires_grad=True) + 1
        h[0].sigmoid_()  # saves
        h[1] = 0  # writes
        h.sum().backward()
    """,
    "index saved by a write to a view": """
        h, index = torch.randn(2, 3, requires_grad=True) + 1, torch.tensor([0, 1])
        h[0, index] = torch.randn(2, requires_grad=True)  # saves
        index += 1  # writes
        h.sum().backward()
    """,
    "saved and written by one statement": """
        h = torch.randn(2, 3, requires_grad=True) + 1
        h[0] = h[0] * h[1]  # saves writes
        h.sum().backward()
    """,
    "in-place product with itself": """
        h = torch.randn(2, 3, requires_grad=True) + 1
        h[0] *= h[1]  # saves writes
        h.sum().backward()
    """,
    "saved inside a composite call": """
        x = torch.randn(4, 2, 8)
        attention = nn.MultiheadAttention(8, 2)
        y, _ = attention(x, x, x)  # saves
        x.zero_()  # writes
        y.sum().backward()
    """,
    "saved as a .data alias": """
        alias = torch.ones(3).data
        y = torch.randn(3, requires_grad=True) * alias  # saves
        alias += 1  # writes
        y.sum().backward()
    """,
    "a .data write is not the cause": """
        h = torch.randn(3, requires_grad=True).exp()  # saves
        h.data.add_(1)
        h.add_(1)  # writes
        h.sum().backward()
    """,
    "parameters in one flat storage": """
        net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        nn.utils.vector_to_parameters(torch.randn(12), net.parameters())
        y = net(torch.randn(1, 2))  # saves
        with torch.no_grad():
            net[1].bias.add_(1)
            net[1].weight.add_(1)  # writes
        y.sum().backward()
    """,
    "a write that no mode sees is not guessed at": """
        scale = torch.ones(3).mul_(2)
        y = torch.randn(3, requires_grad=True) * scale  # saves
        torch.autograd.graph.increment_version(scale)
        y.sum().backward()
    """,
    "resize_ and copy_": """
        batch = torch.ones(2, 3)
        y = nn.Linear(3, 1)(batch)  # saves
        batch.resize_(4, 3).copy_(torch.randn(4, 3))  # writes
        y.sum().backward()
    """,
    "zeroed gradient": """
        w = torch.randn(3, requires_grad=True)
        optimizer = torch.optim.SGD([w], lr=0.1)
        w.sum().backward()
        y = w * w.grad  # saves
        optimizer.zero_grad(set_to_none=False)  # writes
        y.sum().backward()
    """,
    "gradient accumulated into a saved .grad": """
        w = torch.randn(3, requires_grad=True)
        w.sum().backward()
        y = w * w.grad  # saves
        w.sum().backward()  # writes
        y.sum().backward()  # needs
    """,
    "two tensors with one message": """
        x = torch.randn(3, requires_grad=True)
        a = x.exp()
        b = x.exp()  # saves
        b += 1  # writes
        a += 1
        (b + a).sum().backward()
    """,
    "earlier writes do not count": """
        buffer, w = torch.zeros(3), torch.randn(3, requires_grad=True)
        buffer.fill_(2)
        y = w * buffer  # saves
        for i in range(100):
            buffer[0] = i  # writes
            buffer[1] += 1  # writes
        y.sum().backward()
    """,
    "statement over several lines": """
        x = torch.randn(3, requires_grad=True)
        h = (
            x.mul(2)
            .exp()  # saves
            .add_(1)  # writes
        )
        h.sum().backward()
    """,
    "tensor subclass": """
        class Tagged(torch.Tensor):
            pass
        h = torch.randn(3, requires_grad=True).as_subclass(Tagged).exp()  # saves
        h += 1  # writes
        h.sum().backward()
    """,
    "anomaly mode": """
        import warnings; warnings.filterwarnings("ignore", "Anomaly|Error detected")
        with torch.autograd.detect_anomaly():
            h = torch.randn(3, requires_grad=True).exp()  # saves
            h += 1  # writes
            h.sum().backward()
    """,
    "default device": """
        with torch.device("cpu"):
            h = torch.randn(3, requires_grad=True).exp()  # saves
            h += 1  # writes
            h.sum().backward()
    """,
    "functional jacobian": """
        def f(x):
            h = x.exp()  # saves
            return h.mul_(2)  # writes
        torch.autograd.functional.jacobian(f, torch.randn(3))  # needs
    """,
    "backward on another thread": """
        from concurrent.futures import ThreadPoolExecutor
        h = torch.randn(3, requires_grad=True).exp()  # saves
        h += 1  # writes
        ThreadPoolExecutor(1).submit(h.sum().backward).result()
    """,
}
for enabled in (True, False):
    STALE[f"LSTM with oneDNN {enabled}"] = f"""
        lstm, state = nn.LSTM(3, 4, 2), None
        optimizer = torch.optim.SGD(lstm.parameters(), lr=0.1)
        with torch.backends.mkldnn.flags(enabled={enabled}, allow_tf32=None):
            for _ in range(2):
                y, state = lstm(torch.randn(5, 2, 3), state)  # saves
                y.sum().backward(retain_graph=True)  # needs
                optimizer.step()  # writes
    """

FREED = {
    "the pass that shared the graph, not the latest": """
        x = torch.randn(3, requires_grad=True)
        shared = x.exp()  # saves
        a, b, c = shared.sin().sum(), x.cos().sum(), shared.tan().sum()
        a.backward()  # writes
        b.backward()
        c.backward()  # needs
    """,
    "not a pass that retained it": """
        loss = torch.randn(3, requires_grad=True).exp().sum()  # saves
        loss.backward(retain_graph=True)
        loss.backward()  # writes
        loss.backward()  # needs
    """,
    "freed by autograd.grad": """
        x = torch.randn(3, requires_grad=True)
        loss = x.exp().sum()  # saves
        torch.autograd.grad(loss, x)  # writes
        loss.backward()  # needs
    """,
    "not a pass that stopped short of it": """
        x = torch.randn(3, requires_grad=True)
        h = x.exp()  # saves
        torch.autograd.grad((h + 1).sum(), h)
        h.sum().backward()  # writes
        (h * 2).sum().backward()  # needs
    """,
    "a write to a view": """
        h = torch.zeros(3)
        h[0] = torch.randn((), requires_grad=True)  # saves
        h.sum().backward()  # writes
        h.sum().backward()  # needs
    """,
    "custom Function": """
        class Same(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x.clone()
            @staticmethod
            def backward(ctx, grad):
                return grad + 0 * ctx.saved_tensors[0]
        y = Same.apply(torch.randn(3, requires_grad=True))  # saves
        y.sum().backward()  # writes
        y.sum().backward()  # needs
    """,
    "by a reentrant checkpoint that closes over it": """
        w = torch.randn(3, requires_grad=True)
        h = w.exp()  # saves
        y = checkpoint(lambda x: x * h, w, use_reentrant=True)
        (y + h).sum().backward()  # writes needs
    """,
    "checkpoint": """
        y = checkpoint(torch.sin, torch.randn(3, requires_grad=True), use_reentrant=False)  # saves
        y.sum().backward()  # writes
        y.sum().backward()  # needs
    """,
}
LEAF = {
    "leaf": "torch.ones(3, requires_grad=True).add_(1)  # writes",
    "view of a leaf": "torch.ones(3, requires_grad=True)[0] = 2  # writes",
    "module": "nn.ReLU(inplace=True)(torch.ones(3, requires_grad=True))  # writes",
    "mark_dirty": """
        class Touch(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.mark_dirty(x)
                return x
        Touch.apply(torch.ones(3, requires_grad=True))  # writes
    """,
}
VIEW = {
    "one of several outputs": """
        a, b = (torch.ones(4, requires_grad=True) * 2).split(2)
        a += 1  # writes
    """,
    "made under no_grad": """
        h = torch.ones(4, requires_grad=True) * 2
        with torch.no_grad():
            part = h[:2]
        part += 1  # writes
    """,
    "used after its base was written": """
        h = torch.ones(4, requires_grad=True) * 2
        a, b = h.chunk(2)
        h += 1  # writes
        a * 2  # needs
    """,
    "saved before its base was written": """
        h = torch.ones(4, requires_grad=True) * 2
        y = h.chunk(2)[0].sin()  # saves
        h += 1  # writes
        y.sum().backward()  # needs
    """,
}
for use in (
    "a.backward(torch.ones(2))",
    "torch.autograd.grad(a, w, torch.ones(2))",
    "torch.autograd.grad(w.sum(), a)",
    "a.grad_fn",
    "a.is_leaf",
):
    VIEW[f"{use} after its base was written"] = f"""
        w = torch.ones(4, requires_grad=True)
        h = w * 2
        a, b = h.chunk(2)
        h += 1  # writes
        {use}  # needs
    """
PROGRAMS = {
    f"{kind}: {name}": (source, kind)
    for kind, table in {"stale": STALE, "freed": FREED, "leaf": LEAF, "view": VIEW}.items()
    for name, source in table.items()
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_error_is_placed(name, mode):
    finding = assert_diagnosed(*PROGRAMS[name], mode)
    assert finding.incidents[0].error
    assert finding.remedies
