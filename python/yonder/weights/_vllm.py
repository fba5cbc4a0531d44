"""vLLM's weight-transfer engine "yonder"."""

import sys
from dataclasses import dataclass
from typing import Any

import torch
from vllm.distributed import get_pp_group, get_tp_group
from vllm.distributed.weight_transfer.base import WeightTransferEngine
from vllm.model_executor.model_loader.reload import layerwise

from yonder._context import Context
from yonder._errors import ArgumentError, Error, NotFoundError
from yonder.weights._deadline import version_of
from yonder.weights._holdings import logger, some_of
from yonder.weights._lazy import Loading
from yonder.weights._subscriber import MixedError, Snapshot, Subscriber, mixed_error


@dataclass
class InitInfo:
    addresses: str | list[str]
    name: str = "model"


@dataclass
class UpdateInfo:
    version: int
    timeout: float | None = 600


class Engine(WeightTransferEngine):  # type: ignore[misc]
    """Each worker runs the model's own loader on the published tensors, and pulls what it keeps."""

    init_info_cls = InitInfo
    update_info_cls = UpdateInfo
    _connected: tuple[Context, Subscriber] | None = None

    def init_transfer_engine(self, init_info: InitInfo) -> None:
        context = self._connected[0] if self._connected else Context()
        subscriber = Subscriber(context, init_info.addresses, name=init_info.name)
        if self._connected:
            self._connected[1].close()
        self._connected = context, subscriber

    def start_weight_update(self) -> None:
        """vLLM reads some tensors only as a reload ends, so all of one happens under the lease."""

    def finish_weight_update(self) -> None:
        """See `start_weight_update`."""

    def update_weights(self, update_info: dict[str, Any]) -> None:
        """The update fails as a whole if any worker's part does."""
        failure = None
        try:
            super().update_weights(update_info)
        except Exception as error:
            logger.exception("the update has failed on this worker")
            failure = error if isinstance(error, Error) else ArgumentError(str(error))
        outcomes, groups = [failure], (get_tp_group(), get_pp_group())
        for group in groups:
            if group.world_size > 1:
                gathered: list[Any] = [None] * group.world_size
                torch.distributed.all_gather_object(gathered, outcomes, group.cpu_group)
                outcomes = [outcome for some in gathered for outcome in some]
        failures = [outcome for outcome in outcomes if outcome is not None]
        # vLLM's "mp" executor stops reading replies at the first error, and would take the other
        # workers' replies for those of later calls.
        is_silent = self.parallel_config.distributed_executor_backend == "mp" and not all(
            group.is_last_rank for group in groups
        )
        if failures and not is_silent:
            worst = max(failures, key=lambda failure: isinstance(failure, MixedError))
            if len(failures) < len(outcomes) and not isinstance(worst, MixedError):
                raise mixed_error(update_info["version"], worst)
            raise worst

    def receive_weights(self, update_info: UpdateInfo) -> None:
        if not self._connected:
            raise ArgumentError("call init_weight_transfer_engine with the addresses first")
        version = version_of(update_info.version, "the version")
        with self._connected[1].hold(version, timeout=update_info.timeout) as snapshot:
            # Each worker pulls by itself, so with any later version they could differ.
            if snapshot.version != version:
                message = f"version {version} is gone: the trainer has version {snapshot.version}"
                raise NotFoundError(message, "not_found")
            names = [name for name, _ in self.model.named_parameters()]
            has_begun = False
            try:
                layerwise.initialize_layerwise_reload(self.model)
                self._rehearse(snapshot, names)
                has_begun = True
                self._forget_loads(0)
                self.model.load_weights(Loading(snapshot).tensors())
                layerwise.finalize_layerwise_reload(self.model, self.model_config)
            except Exception as error:
                # This gives the unfinished layers their old weights, so that the server can go on.
                self._forget_loads(0)
                layerwise.finalize_layerwise_reload(self.model, self.model_config)
                if has_begun and not isinstance(error, MixedError):
                    raise mixed_error(version, error) from error
                raise

    def _rehearse(self, snapshot: Snapshot, names: list[str]) -> None:
        """Runs the loader without copying, so that a mistake leaves the model as it was."""
        # vLLM replaces a layer's weights once it has counted all their items, so the count starts
        # too low to get there.
        self._forget_loads(-sys.maxsize)
        rehearsal = Loading(snapshot, is_rehearsal=True)
        try:
            loaded = self.model.load_weights(rehearsal.tensors())
        except Exception as error:
            raise ArgumentError(f"the model cannot load {rehearsal.key!r}: {error!r}") from error
        # A quantised model has parameters that no checkpoint gives.
        can_tell = loaded is not None and self.model_config.quantization is None
        if can_tell and (missing := [name for name in names if name not in loaded]):
            raise NotFoundError(f"no publisher has {some_of(missing)}", "not_found")
        rehearsal.check()

    def _forget_loads(self, count: int) -> None:
        for layer in self.model.modules():
            reload = layerwise.get_layerwise_info(layer)
            reload.loaded_weights, reload.load_numel = [], count

    def shutdown(self) -> None:
        if self._connected:
            context, subscriber = self._connected
            subscriber.close()
            context.close()
            self._connected = None
