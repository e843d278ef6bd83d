"""Code generators and their run-time support."""

import time

# The disk cache needs to know whether the compiler's source has changed since this process read it.
IMPORTED_AT = time.time()
