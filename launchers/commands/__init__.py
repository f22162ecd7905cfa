"""The commands of `ncat-launch`: parse, call, print."""
