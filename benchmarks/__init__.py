"""The benchmarks. Every way into them passes through here, before a peer's library loads."""

from benchmarks import environment

environment.clear_kernel_settings()
