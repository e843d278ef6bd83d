"""For orbax, which imports these modules for its use on Pathways clusters."""

from pullback.compat.unsupported import refusing

colocated_python = colocated_cpu_devices = refusing("colocated Python", "Run the function directly.")
