"""Types, values, traces and programs: what every other layer is written in."""
