"""A trainer shares its weights, and an inference process pulls them into its own model.

python weight_sync.py                        both processes, on this host
python weight_sync.py --listen HOST:PORT     only the trainer
python weight_sync.py --connect HOST:PORT    only the inference process
"""

import argparse
import subprocess
import sys
from typing import Any

import torch

import yonder

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS = 3
PATIENCE = 120


def make_model() -> Any:
    layer = torch.nn.TransformerEncoderLayer(256, 4, dropout=0, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 4).to(DEVICE)


def answer(model: Any) -> bytes:
    """The model's output for a fixed input."""
    prompt = torch.linspace(-1, 1, 2 * 256, device=DEVICE).reshape(1, 2, 256)
    with torch.no_grad():
        return bytes(model.eval()(prompt).cpu().numpy())


def receive(context: yonder.Context) -> bytes:
    if notification := context.receive(PATIENCE):
        return notification.message
    raise TimeoutError("the other process has gone quiet")


def train(context: yonder.Context) -> None:
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    context.expose_all(model.state_dict())
    server = context.accept(PATIENCE)
    for step in range(STEPS):
        optimizer.zero_grad()
        model.train()(torch.randn(4, 8, 256, device=DEVICE)).sin().mean().backward()
        optimizer.step()
        expected = answer(model)
        # Peers see live bytes, so the weights must rest until they have been pulled.
        server.notify("pull").wait()
        if receive(context) != expected:
            raise SystemExit(f"step {step}: the outputs differ")
        print(f"step {step}: identical outputs", flush=True)


def infer(address: str) -> None:
    model = make_model()
    with yonder.Context() as context:
        trainer = context.connect(address)
        for _ in range(STEPS):
            receive(context)
            pull = trainer.read(model.state_dict())
            pull.wait()
            print(f"pulled the weights into {DEVICE} memory: {pull.path}", flush=True)
            trainer.notify(answer(model))
        trainer.wait_for_disconnect(PATIENCE)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--listen")
    parser.add_argument("--connect")
    options = parser.parse_args()
    if options.connect:
        return infer(options.connect)
    with yonder.Context(options.listen or "127.0.0.1:0") as context:
        child = (
            None
            if options.listen
            else subprocess.Popen([sys.executable, __file__, "--connect", context.address])
        )
        train(context)
    if child and child.wait() != 0:
        raise SystemExit("the inference process failed")


if __name__ == "__main__":
    main()
