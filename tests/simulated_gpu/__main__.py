"""`python -m tests.simulated_gpu [SETTING=VALUE ...] COMMAND ...` runs it on simulated GPUs."""

import os
import subprocess
import sys
from itertools import takewhile

import yaml

from tests.simulated_gpu import environment

pairs = [word.split("=") for word in takewhile(lambda word: "=" in word, sys.argv[1:])]
variables = environment(**{name: yaml.safe_load(value) for name, value in pairs})
sys.exit(subprocess.call(sys.argv[1 + len(pairs) :], env=os.environ | variables))
