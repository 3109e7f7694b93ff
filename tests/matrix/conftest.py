"""Real kernels, hosts and VMMs that are too slow for CI. tools/test-matrix runs these tests."""

from support.lab import *  # noqa: F401, F403 (fixtures and hooks)
from support.lab_guests import *  # noqa: F401, F403 (fixtures)
