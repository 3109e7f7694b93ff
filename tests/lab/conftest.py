"""One lab, with two guests, for all tests in this folder."""

from support.lab import *  # noqa: F401, F403 (fixtures and hooks)
from support.lab_guests import *  # noqa: F401, F403 (fixtures)
