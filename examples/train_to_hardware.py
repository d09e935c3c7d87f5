"""Train a classifier, choose its word lengths, and export it. It writes to out/train_to_hardware."""

import numpy as np
import optax

import jaxsnn as snn
from jaxsnn import train

# Made-up data: each of three classes has its own firing rates on 20 channels.
random = np.random.default_rng(0)
labels = random.integers(3, size=256)
spikes = random.random((256, 30, 20)) < random.uniform(0, 0.4, (3, 1, 20))[labels]
seen, unseen = slice(192), slice(192, None)

net = snn.Network(
    {"hidden": snn.LIF(16), "out": snn.Leaky(3)},
    {
        "in": snn.Dense("input", "hidden", random.normal(0, 0.3, (20, 16))),
        "read": snn.Dense("hidden", "out", random.normal(0, 0.1, (16, 3))),
    },
)
trainer = train.Trainer(net, "out.v", optax.adam(0.02))
net = train.fit(trainer, train.Dataset(spikes[seen], labels[seen]), epochs=10, batch_size=32).net
snn.save(net, "out/train_to_hardware/network.snn")

found = snn.find_bits(net, spikes[seen], keep="decisions", fraction_bits=range(3, 7))
print(found)
test = snn.evaluate(net, spikes[unseen], labels[unseen], found.format)
print(f"Unseen samples: {test.accuracy_fixed:.1f}% right in fixed point, {test.accuracy_float64:.1f}% in float64")

manifest = snn.export(net, spikes[:4], "out/train_to_hardware", found.format)
print("The hidden layer's step:", *manifest["populations"]["hidden"]["step"], sep="\n  ")
