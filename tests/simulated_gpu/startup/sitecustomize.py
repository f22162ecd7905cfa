"""Python imports this at its start, so ranks and other child processes are simulated too."""

from tests.simulated_gpu.process import start

start()
