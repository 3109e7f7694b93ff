"""A real KVM host with Linux guests, on an emulated machine. See docs/contributing.md."""

from .channel import LabFault, Result
from .emulated import emulate
from .guest import Guest
from .host import Host, Job
from .kernels import Kernel, fetch_i386_kernel, fetch_kernel
from .programs import build_program

__all__ = ["Guest", "Host", "Job", "Kernel", "LabFault", "Result", "build_program", "emulate",
           "fetch_i386_kernel", "fetch_kernel"]
