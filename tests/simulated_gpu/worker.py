"""One rank of `call`: it runs the named function and leaves the result in the folder."""

import os
import pickle
import sys
from pathlib import Path
from pkgutil import resolve_name

if __name__ == "__main__":
    function, folder = resolve_name(sys.argv[1]), Path(sys.argv[2])
    args, kwargs = pickle.loads((folder / "arguments").read_bytes())
    (folder / os.environ.get("RANK", "0")).write_bytes(pickle.dumps(function(*args, **kwargs)))
