"""vLLM's entry point. Each of its processes calls this, so it imports as little as it can."""

import importlib.util


def register() -> None:
    # An older vLLM has no weight transfer, and must still start.
    if importlib.util.find_spec("vllm.distributed.weight_transfer"):
        from vllm.distributed.weight_transfer import WeightTransferEngineFactory

        WeightTransferEngineFactory.register_engine("yonder", "yonder.weights._vllm", "Engine")
