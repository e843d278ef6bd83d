"""Schedules, LLVM text, threads and the call boundary for CPUs."""
