"""One YAML file a kind of cluster. It is a package so that the files ship in the wheel."""
