"""Joins the processes that `mpiexec` or `srun` started into one job, with a device for each."""

from typing import Any

from pullback.backends.cpu.services import limit_threads, usable_cores
from pullback.core.devices import threads_asked_for
from pullback.parallel.ranks import World, joined


def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    local_device_ids: Any = None,
    cluster_detection_method: str | None = None,
    initialization_timeout: int = 300,
    heartbeat_timeout_seconds: int = 100,
    shutdown_timeout_seconds: int = 300,
    coordinator_bind_address: str | None = None,
    slice_index: int | None = None,
    partition_index: int | None = None,
    mtls_cert_file: str | None = None,
    mtls_key_file: str | None = None,
    mtls_ca_file: str | None = None,
    mtls_peer_uri_prefix: str | None = None,
    verify_secure_credentials: bool | None = None,
) -> None:
    """Start MPI, after which `jax.devices()` has one device for each of its processes.

    MPI's launcher finds and watches the processes, so addresses and timeouts are not needed. `num_processes`
    and `process_id` must be MPI's, if they are given.
    """
    if joined:
        raise RuntimeError("jax.distributed.initialize should only be called once, or after shutdown.")
    if mtls_cert_file or mtls_key_file or mtls_ca_file or mtls_peer_uri_prefix or verify_secure_credentials:
        raise NotImplementedError(
            "jax.distributed.initialize: TLS is not supported, since MPI carries the messages. "
            "Secure its network instead."
        )
    world = World()
    size, rank = world.all.size, world.all.rank
    if num_processes not in (None, size) or process_id not in (None, rank):
        raise ValueError(
            f"jax.distributed.initialize was given num_processes={num_processes} and "
            f"process_id={process_id}, but MPI has this as process {rank} of {size}. Start the job with "
            f"`mpiexec -n {num_processes or size}`."
        )
    if size > 1 and (threads_asked_for() > 1 or local_device_ids not in (None, 0, [0], (0,))):
        raise NotImplementedError(
            "jax.distributed.initialize: a process of a job has one device, which uses all its cores. Leave "
            "jax_num_cpu_devices and local_device_ids unset, and start more processes for more devices."
        )
    joined.append(world)
    if size > 1:
        _share_cores(world)
        world.join()


def _share_cores(world: World) -> None:
    """Keep processes that may run on the same cores from each starting a thread for all of them."""
    own = usable_cores()
    neighbours = world.all.Split_type(world.mpi.COMM_TYPE_SHARED).allgather(own)
    limit_threads(len(own) // sum(not own.isdisjoint(cores) for cores in neighbours))


def is_initialized() -> bool:
    """Tell whether `initialize` has been called, and `shutdown` not since."""
    return bool(joined)


def shutdown() -> None:
    """Leave the job, once all processes have come here. It does nothing without `initialize`."""
    if joined and (world := joined.pop()).all.size > 1:
        world.leave()
