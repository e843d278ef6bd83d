"""For chex, whose `set_n_cpu_devices` refuses once the backend has started."""

from pullback.core.devices import CPU

# The number of devices is fixed from the start.
_backends = {CPU.platform: CPU}
