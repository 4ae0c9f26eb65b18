"""The closing quiz: one question for each lesson, out of order, on programs that none shows."""

from __future__ import annotations

from ..exercises import Locate, Predict

COSINE = Predict(
    name="quiz-1",
    reread=1,
    prompt="What happens?",
    program="""
        angle = torch.tensor([0.5, 1.0], requires_grad=True)
        doubled = 2 * angle
        height = doubled.cos()
        doubled -= 1
        height.sum().backward()
    """,
    options={
        "It runs, and the gradient is right.": (
            "The forward pass has finished with `doubled`. Has backward? Write down the slope "
            "of `cos`."
        ),
        "It runs, and the gradient is wrong.": (
            "`-=` raises the version, so this write cannot go unnoticed."
        ),
        "Line 5 raises the in-place error.": (
            "The slope of `cos` is computed from its input, so line 3 saved `doubled`. Line 4 "
            "overwrote it, and backward finds that out."
        ),
        "Line 4 raises, since `doubled` needs a gradient.": (
            "PyTorch refuses such a write to a leaf, as `angle` is. `doubled` is no leaf."
        ),
    },
    solution="c",
)

RESTORE = Locate(
    name="quiz-2",
    reread=2,
    prompt="Backward fails. Which line **overwrites** a tensor that it needs?",
    program="""
        model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        best = {name: w.clone() for name, w in model.state_dict().items()}
        loss = model(torch.randn(8, 3)).square().mean()
        optimizer.zero_grad()
        model.load_state_dict(best)
        model.eval()
        loss.backward()
        optimizer.step()
    """,
    answer="load_state_dict",
    explanation="Loading copies into the weights in place, as an update does. The version rises "
    "even though the numbers are the same.",
    replies={
        "best = ": "That copies the weights into new memory, before anything is saved.",
        "loss = ": "That line saves tensors, and overwrites none.",
        "zero_grad": "That clears `.grad`, and leaves the weights alone.",
        "eval()": "That sets a flag on each layer, and writes no tensor.",
        "backward()": "That line needs the tensor. The write came earlier.",
        "step()": "An update does overwrite the weights, but this one is never reached.",
    },
)

SAVINGS = Predict(
    name="quiz-3",
    reread=6,
    prompt="Each year's total goes into its own entry of `savings`. What happens?",
    program="""
        growth = torch.tensor(1.05, requires_grad=True)
        savings = torch.ones(4)
        for year in range(1, 4):
            savings[year] = savings[year - 1] * growth
        savings[-1].backward()
    """,
    options={
        "It runs, since no saved entry is ever changed.": (
            "No saved number does change. But PyTorch compares versions, not numbers. How many "
            "versions does `savings` have?"
        ),
        "It raises the in-place error.": (
            "`savings[year - 1]` is a view, and one counter guards the whole tensor. So writing "
            "the next entry makes the saved one stale. Use a list."
        ),
        "It runs, but the gradient stops at `savings`, which needs none.": (
            "Once a result with a history is written into `savings`, it has that history too."
        ),
    },
    solution="b",
)

VOLTAGE = Predict(
    name="quiz-4",
    reread=3,
    prompt='The second iteration fails with "Trying to backward through the graph a second '
    'time". You pass `retain_graph=True`, as the message advises. What happens?',
    program="""
        leak = torch.tensor(0.9, requires_grad=True)
        optimizer = torch.optim.SGD([leak], lr=0.01)
        voltage = torch.ones(3, requires_grad=True)
        for current in torch.randn(4, 3):
            voltage = leak * voltage + current
            optimizer.zero_grad()
            voltage.square().sum().backward()
            optimizer.step()
    """,
    options={
        "It runs, and is right, but uses more memory.": (
            "The old graph is kept. But what did it save, and what has happened to that since?"
        ),
        "It fails with the same message.": (
            "That message is about freed tensors, and now nothing is freed."
        ),
        "It runs, with wrong gradients and no error.": (
            "Every write here raises a version, so none can go unnoticed."
        ),
        "It fails with the in-place error.": (
            "`voltage` still leads into the iteration before, which saved `leak`, and the update "
            "has overwritten that. Detach `voltage` between iterations."
        ),
    },
    solution="d",
)

DROPOUT = Predict(
    name="quiz-5",
    reread=7,
    prompt="This raises the in-place error. Each option is a new form of one call. "
    "Which one cures it?",
    program="""
        model = nn.Sequential(
            nn.Linear(4, 8), nn.ReLU(inplace=True),
            nn.Linear(8, 8), nn.Sigmoid(), nn.Dropout(0.2, inplace=True),
            nn.Linear(8, 1),
        )
        model(torch.randn(5, 4)).sum().backward()
    """,
    options={
        "`nn.Dropout(0.2)`": (
            "Sigmoid saves its output, and the in-place dropout overwrote it. The in-place ReLU "
            "is safe, since a linear layer does not save its output."
        ),
        "`nn.ReLU()`": "That ReLU overwrites a linear layer's output, which nothing has saved.",
        "`.clone().sum()`": (
            "A clone helps only if the write then goes to the clone. This one comes too late."
        ),
        "`backward(retain_graph=True)`": (
            "That keeps the graph after backward. It does nothing about a write before it."
        ),
    },
    solution="a",
)

AUCTION = Predict(
    name="quiz-6",
    reread=8,
    prompt="The seller tunes `price` and the buyer tunes `amount`. Both backward passes run "
    "before either update. What does this print?",
    program="""
        price = torch.tensor(2.0, requires_grad=True)
        amount = torch.tensor(3.0, requires_grad=True)
        seller_loss = -price * amount
        buyer_loss = price * amount**2
        seller_loss.backward()
        buyer_loss.backward()
        print(price.grad.item())
    """,
    options={
        "`-3.0`": (
            "That is the gradient that the seller wants. But does autograd know whose loss is "
            "whose?"
        ),
        "`6.0`": (
            "Each backward pass adds to every leaf that it reaches: −3 + 9. The buyer's loss "
            "has leaked into the seller's gradient. Aim each pass with `inputs=`."
        ),
        "`9.0`": "A backward pass does not replace what `.grad` holds.",
        "Nothing: line 6 fails, since line 5 freed the graph.": (
            "The two losses share only leaves, and backward frees no leaf."
        ),
    },
    solution="b",
)

STEADY = Locate(
    name="quiz-7",
    reread=5,
    prompt="The second iteration fails. Which line keeps a piece of one iteration's graph for "
    "the next to compute with?",
    program="""
        class Steady(nn.Module):
            def __init__(self):
                super().__init__()
                self.net = nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 2))
                self.previous, self.jumps = torch.zeros(2), []

            def forward(self, x):
                position = self.net(x)
                jump = (position - self.previous).square().sum()
                self.jumps.append(jump)
                self.previous = position.clone()
                return jump

        model = Steady()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for x in torch.randn(3, 2):
            optimizer.zero_grad()
            model(x).backward(retain_graph=True)
            optimizer.step()
    """,
    answer="position.clone()",
    explanation="A clone has new memory and the same history, and the next call computes with "
    "it. Keep only the values: `position.detach()`.",
    replies={
        "self.jumps = ": "These zeros have no history.",
        "self.net(x)": "`position` is a local name, and is computed afresh in each call.",
        "jump = ": "That line reads what was kept, and keeps nothing itself.",
        "append": "That does hold old graphs in memory, but nothing computes with the list.",
        "return jump": "The loop uses this result once, and drops it.",
        "zero_grad": "That clears `.grad`, and keeps nothing.",
        "retain_graph": "That decides which error you get. Backward reaches the old graph "
        "without it too.",
        "step()": "That overwrites the weights, as it must. It keeps nothing.",
    },
)

REFILL = Predict(
    name="quiz-8",
    reread=9,
    prompt="What does this print?",
    program="""
        gain = torch.tensor([2.0], requires_grad=True)
        reading = torch.tensor([3.0])
        loss = (gain * reading).sum()
        reading.numpy()[0] = 5
        loss.backward()
        print(loss.item(), gain.grad.item())
    """,
    options={
        "`6.0 3.0`": "That would be the true gradient. But to save a tensor is not to copy it.",
        "`10.0 5.0`": "Line 3 has computed the loss, and nothing computes it again.",
        "`6.0 5.0`": (
            "NumPy shares the memory and raises no version, so backward reads 5 where the "
            "forward pass read 3. The loss is right and the gradient silently wrong."
        ),
        "Nothing: line 5 raises the in-place error.": (
            "That error comes from a version, and only PyTorch's own operations raise one."
        ),
    },
    solution="c",
)

RESERVOIR = Predict(
    name="quiz-9",
    reread=4,
    prompt="Which days' rain counts towards the last `level`, and which days get a gradient "
    "other than zero?",
    program="""
        rain = torch.rand(6, requires_grad=True)
        level = torch.tensor(0.0)
        for day in range(6):
            if day == 4:
                level = level.detach()
            level = 0.9 * level + rain[day]
        level.backward()
    """,
    options={
        "All six count, and the last two get a gradient.": (
            "`detach` keeps the value and cuts the history. The first four days are still in "
            "`level`, but backward cannot reach them."
        ),
        "All six count, and all six get a gradient.": (
            "Follow backward from the last day. What does it find at day 4?"
        ),
        "The last two count, and the last two get a gradient.": (
            "That is what a reset to zero would do. `detach` is no reset."
        ),
        "All six count, and none gets a gradient.": (
            "`detach` cuts what came before it. Later operations build a new graph."
        ),
    },
    solution="a",
)

PICKS = Locate(
    name="quiz-10",
    reread=10,
    prompt="This fails with `[torch.LongTensor [4, 1]] is at version 1; expected version 0`. "
    "Which line **overwrites** the tensor?",
    program="""
        scores = torch.randn(4, 5, requires_grad=True)
        picks = torch.randint(5, (4, 1))
        weights = torch.ones(4, 1)
        weights[0] = 2
        chosen = scores.gather(1, picks)
        chosen *= weights
        ranks = picks.flatten()
        ranks += 1
        shown = picks + 0
        shown[0] = 9
        chosen.sum().backward()
    """,
    answer="ranks += 1",
    explanation="The message is about integers, so it means `picks`, which `gather` saved. "
    "`ranks` is a view of it, although its shape is another.",
    replies={
        "weights[0]": "The shape fits, but the type does not, and nothing is saved yet.",
        "gather": "That line saves the tensor, and overwrites nothing.",
        "chosen *=": "The shape fits, but `chosen` holds floats, and `gather` does not save it.",
        "flatten": "That line changes no number.",
        "picks + 0": "`+` makes a new tensor.",
        "shown[0]": "Type and shape both fit, but `shown` has memory of its own.",
        "backward()": "That line needs the tensor. The write came earlier.",
    },
)
