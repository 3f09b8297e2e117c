"""An ordered map over a Ray cluster, with a worker for each GPU or each group of cores."""

import os
import secrets
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mqcli.errors import FileError, MqError, UsageError
from mqcli.runtime.ray_connection import connect_ray
from mqcli.utils.allocator import configure_allocator
from mqcli.utils.versioning import compute_program_digest

_MAX_CORES_PER_WORKER = 4  # a backbone gains little from more, and decoding nothing
_MAX_ATTEMPTS = 4
_MAX_PENDING_TASKS = 256  # includes finished tasks that wait for an earlier, slower one

_worker_states: dict[str, Any] = {}  # in a worker process: at most one, by `state_id`


class WorkerFailure(NamedTuple):
    """The result for an item whose worker died on every attempt."""

    def to_error(self, name: str) -> FileError:
        """Return the error to report for the input `name`."""
        return FileError(name, f"its worker died {_MAX_ATTEMPTS} times, possibly out of memory")


class _WorkerConfig(NamedTuple):
    """What a worker needs to behave like the driver process."""

    create_state: Callable[[], Any]
    state_id: str
    program_digest: str
    working_directory: Path
    environment: dict[str, str]


class _WorkerPool(NamedTuple):
    ray: Any  # the module, which is imported lazily
    remote_function: Any
    worker_count: int


class RayExecutor[State]:
    """Runs tasks on Ray workers, which read their input files themselves. Connects on first use.

    Args:
        address: "local", or the address of a cluster.
        device: "auto", "cpu" or "cuda"; selects the resource that each worker reserves.
        create_state: Called once in each worker. Its result, which typically holds the models, is
            passed to every task there.

    Raises:
        UsageError: `address` is empty, or `device` has an index.
    """

    def __init__(self, address: str, device: str, create_state: Callable[[], State]) -> None:
        if device.startswith("cuda:"):
            raise UsageError(
                f"--device {device}: --ray gives each worker its own GPU; use --device cuda or auto"
            )
        if not address.strip():
            raise UsageError("--ray is empty; expected local, or an address such as host:6379")
        self._address, self._device = address.strip(), device
        self._create_state, self._state_id = create_state, secrets.token_hex()

    def map[T, R](
        self, function: Callable[[State, T], R], items: Iterable[T]
    ) -> Iterator[tuple[T, R | WorkerFailure]]:
        """Yield each of `items` with `function(state, item)`, in order.

        The task of a worker that dies is retried; if it never completes, its result is a
        `WorkerFailure`. Closing the iterator cancels the remaining tasks.

        Raises:
            MqError: The cluster is unusable, or `function` raised an exception.
        """
        # After `ray.shutdown`, a task would make Ray connect by itself, with its default uploads.
        connect_ray(self._address)
        ray, remote_function, worker_count = self._pool
        config = _WorkerConfig(
            self._create_state,
            self._state_id,
            compute_program_digest(),
            Path.cwd(),
            {name: value for name, value in os.environ.items() if name.startswith("MQ_")},
        )
        pending: deque[tuple[T, Any]] = deque()  # submitted, and not yet yielded
        running: list[Any] = []
        try:
            for item in items:
                task = remote_function.remote(config, function, item)
                pending.append((item, task))
                running.append(task)
                if len(running) >= 2 * worker_count:
                    _, running = ray.wait(running)
                while pending and (
                    len(pending) > _MAX_PENDING_TASKS or pending[0][1] not in running
                ):
                    yield self._wait_for_result(*pending.popleft())
            while pending:
                yield self._wait_for_result(*pending.popleft())
        finally:
            if ray.is_initialized():
                for _, task in pending:
                    ray.cancel(task)

    def _wait_for_result[T](self, item: T, task: Any) -> tuple[T, Any]:
        ray = self._pool.ray
        errors = ray.exceptions
        try:
            result = ray.get(task)
        except errors.WorkerCrashedError, errors.NodeDiedError, errors.OutOfMemoryError:
            return item, WorkerFailure()
        except errors.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise MqError(f"--ray {self._address}: a worker failed: {cause}") from error
        if isinstance(result, MqError):
            raise result
        return item, result

    @cached_property
    def _pool(self) -> _WorkerPool:
        ray = connect_ray(self._address)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        resources, worker_count = self._allocate_workers(nodes)
        # Without max_calls=0, Ray ends a GPU worker after each task, which unloads its models.
        remote = ray.remote(**resources, max_retries=_MAX_ATTEMPTS - 1, max_calls=0)
        return _WorkerPool(ray, remote(_run_task), worker_count)

    def _allocate_workers(self, nodes: list[dict[str, float]]) -> tuple[dict[str, int], int]:
        """Return the resources that each worker reserves, and how many workers fit on `nodes`."""
        gpu_count = int(sum(node.get("GPU", 0) for node in nodes))
        if gpu_count and self._device in ("auto", "cuda"):
            gpu_nodes = [node for node in nodes if node.get("GPU")]
            cores_per_gpu = int(min(node.get("CPU", 0) // node["GPU"] for node in gpu_nodes))
            return {"num_gpus": 1, "num_cpus": min(cores_per_gpu, _MAX_CORES_PER_WORKER)}, gpu_count
        core_counts = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
        if core_counts and self._device != "cuda":
            cores_per_worker = max(min(_MAX_CORES_PER_WORKER, min(core_counts) // 2), 1)
            worker_count = sum(count // cores_per_worker for count in core_counts)
            return {"num_cpus": cores_per_worker}, worker_count
        raise UsageError(f"--ray {self._address}: no node can run --device {self._device}")


def _run_task(config: _WorkerConfig, function: Callable[[Any, Any], Any], item: Any) -> Any:
    """Runs in a worker. An MqError is returned, because Ray would wrap a raised one."""
    if config.program_digest != compute_program_digest():
        return MqError("a worker has another version of mq; install the same one on every node")
    # On a node without this directory, absolute paths work and relative ones are reported missing.
    with suppress(OSError):
        os.chdir(config.working_directory)
    os.environ.update(config.environment)
    try:
        if config.state_id not in _worker_states:
            configure_allocator()
            _worker_states.clear()  # frees the previous executor's models
            _worker_states[config.state_id] = config.create_state()
        return function(_worker_states[config.state_id], item)
    except MqError as error:
        return error
