"""Passes tensors between Ray's actors with tensor_transport="nixl"."""

import os
import tempfile

import ray
import torch
from on_both import report

ROUNDS = 40


def tensors_of(seed):
    draw = torch.Generator().manual_seed(seed)
    return [torch.rand(shape, generator=draw) for shape in ((3,), (seed + 1, 1000), (512, 1024))]


@ray.remote(enable_tensor_transport=True)
class Worker:
    @ray.method(tensor_transport="nixl")
    def make(self, seed):
        return tensors_of(seed)

    def put(self, seed):
        return [ray.put(tensors_of(seed), _tensor_transport="nixl")]

    def has(self, tensors, seed):
        return all(map(torch.equal, tensors, tensors_of(seed)))

    def gets(self, references, seed):
        return self.has(ray.get(references[0]), seed)


def main():
    sender, receiver = Worker.remote(), Worker.remote()
    passed = [
        ray.get(receiver.has.remote(sender.make.remote(seed), seed)) for seed in range(ROUNDS)
    ]
    report("one by one ", sum(passed))
    made = [sender.make.remote(seed) for seed in range(ROUNDS)]
    report(
        "at once ", sum(ray.get([receiver.has.remote(one, seed) for seed, one in enumerate(made)]))
    )
    report("another's ", ray.get(receiver.has.remote(made[0], 1)))
    report("back ", ray.get(sender.gets.remote(receiver.put.remote(7), 7)))
    report("to the driver ", all(map(torch.equal, ray.get(made[3]), tensors_of(3))))
    ray.kill(sender)
    successor = Worker.remote()
    report("from a new actor ", ray.get(receiver.has.remote(successor.make.remote(5), 5)))


if __name__ == "__main__":
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        ray.init(
            address="local",
            num_cpus=4,
            include_dashboard=False,
            object_store_memory=200 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
        try:
            main()
        finally:
            ray.shutdown()
    # NIXL crashes as it shuts down.
    os._exit(0)
