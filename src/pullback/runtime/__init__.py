"""Running programs: one primitive at a time, or compiled whole."""
