"""Times a model's weights between two processes: Yonder beside torch.distributed's gloo.

The model is torchvision's ViT-L/16 with random weights, on the GPU. Prints one JSON object.
"""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torchvision

import yonder

SAMPLES = 7


def serve(model: Any, context: yonder.Context) -> None:
    weights = model.state_dict()
    context.expose_all(weights)
    torch.distributed.broadcast_object_list([context.address, answer(model)])
    mirrors = pinned_like(weights)
    for _ in range(SAMPLES + 1):
        torch.distributed.barrier()
        sends = [
            torch.distributed.isend(mirror.copy_(weight), 1)
            for mirror, weight in zip(mirrors, weights.values(), strict=True)
        ]
        for send in sends:
            send.wait()
    torch.distributed.barrier()


def pinned_like(weights: dict[str, Any]) -> list[Any]:
    """gloo sends only host memory."""
    return [torch.empty_like(weight, device="cpu").pin_memory() for weight in weights.values()]


def answer(model: Any) -> Any:
    image = torch.linspace(0, 1, 3 * 224 * 224, device="cuda").reshape(1, 3, 224, 224)
    with torch.no_grad():
        return model(image).cpu()


def pull(model: Any) -> None:
    owner: list[Any] = [None, None]
    torch.distributed.broadcast_object_list(owner)
    address, expected = owner
    weights = model.state_dict()
    mirrors = pinned_like(weights)

    def timed(move: Callable[[], object]) -> dict[str, float]:
        times = []
        for _ in range(SAMPLES + 1):
            for weight in weights.values():
                weight.zero_()
            torch.cuda.synchronize()
            start = time.perf_counter()
            move()
            torch.cuda.synchronize()
            times.append(1000 * (time.perf_counter() - start))
            if not torch.equal(answer(model), expected) or not expected.any():
                raise SystemExit("the outputs differ")
        return {"first_ms": times[0], "median_ms": statistics.median(times[1:])}

    def by_gloo() -> None:
        torch.distributed.barrier()
        receipts = [torch.distributed.irecv(mirror, 0) for mirror in mirrors]
        for receipt, mirror, weight in zip(receipts, mirrors, weights.values(), strict=True):
            receipt.wait()
            weight.copy_(mirror, non_blocking=True)

    def by_yonder(local: bool) -> dict[str, float]:
        with yonder.Context(provider="tcp", local=local) as context:
            peer = context.connect(address)
            return timed(lambda: peer.read(weights).wait())

    results = {
        "format_version": 1,
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "tensors": len(weights),
        "bytes": sum(weight.numel() * weight.element_size() for weight in weights.values()),
        "gloo": timed(by_gloo),
        "yonder_tcp": by_yonder(local=False),
        "yonder_local": by_yonder(local=True),
    }
    torch.distributed.barrier()
    print(json.dumps(results, indent=1))


def run(rank: int, folder: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    with torch.device("cuda"):
        model = torchvision.models.vit_l_16().eval()
    # It starts as zeros, which would make any weights give the same output.
    torch.nn.init.normal_(model.heads.head.weight)
    if rank == 0:
        with yonder.Context("127.0.0.1:0") as context:
            serve(model, context)
    else:
        pull(model)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(run, (scratch,), nprocs=2)
