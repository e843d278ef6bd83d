"""For chex, whose `set_n_cpu_devices` refuses once a backend has started."""

# None ever counts as started, since the number of devices may change at any time.
_backends: dict[str, object] = {}
