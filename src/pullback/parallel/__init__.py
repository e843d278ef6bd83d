"""Functions that run once on each device: on threads of this process, or on the processes of an MPI job."""
