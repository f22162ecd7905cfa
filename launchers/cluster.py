"""The typed description of a cluster."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pipeline.config.documents import (
    Section,
    check,
    documents_in,
    find_document,
    merge,
    read_document,
)
from pipeline.config.values import Count


def _minutes(value: Any) -> int:
    """Read a time in one of SLURM's forms: minutes, H:MM:SS, and D-H with optional :MM and :SS."""
    text = str(value).strip()
    if re.fullmatch(r"\d+:\d+", text):
        raise ValueError(
            f"SLURM would read that as minutes and seconds. Write {text}:00 or 0:{text}."
        )
    if match := re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?|(\d+):(\d+):(\d+)|(\d+)", text):
        days, hours, minutes, seconds, *clock, plain = (int(part or 0) for part in match.groups())
        hours, minutes, seconds = hours + clock[0], minutes + clock[1], seconds + clock[2]
        if total := plain + 24 * 60 * days + 60 * hours + minutes + -(-seconds // 60):
            return total
    raise ValueError("it should be a time, such as 90 (minutes), 1:30:00 or 2-00:00:00.")


def _memory(value: Any) -> str:
    text = str(value).upper().replace(" ", "")
    if not (match := re.fullmatch(r"0|(\d+[KMGT])(I?B)?", text)):
        raise ValueError("it should be a whole size with its unit, such as 64G, or 0 for all.")
    return match[1] or "0"


def _matching(pattern: str, complaint: str) -> AfterValidator:
    def checked(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(complaint)
        return text

    return AfterValidator(checked)


def _option_name(name: Any) -> str:
    name = str(name).removeprefix("--").replace("_", "-")
    return "clusters" if name == "cluster" else name  # sbatch takes both.


# A line break would end the #SBATCH comment, and what follows would run.
OneLine = Annotated[str, _matching(r"[^\n\r\0]*", "it should be one line.")]
VariableName = Annotated[str, _matching(r"[A-Za-z_]\w*", "that is not a variable's name.")]
OptionName = Annotated[
    str,
    BeforeValidator(_option_name),
    _matching(r"[a-z][a-z-]+", "write the long name of an sbatch option, such as mail-type."),
]
Lines = Annotated[
    list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]

# The sbatch options that the launcher sets itself, each with the key to use instead, if any.
_RESERVED_OPTIONS = {
    **dict.fromkeys(["array", "chdir", "error", "output", "open-mode", "wrap", "wait", "hold"], ""),
    **dict.fromkeys(["dependency", "kill-on-invalid-dep", "job-name", "parsable", "ntasks"], ""),
    **{"nodes": "nodes", "ntasks-per-node": "ranks_per_node", "cpus-per-task": "cpus_per_rank"},
    **{"time": "time", "signal": "warning_seconds", "gpus-per-task": "gpus_per_node"},
}


class Resources(Section):
    """What one stage asks of the scheduler. cluster_configs/gpu.yaml explains each key."""

    partition: OneLine | None = None
    account: OneLine | None = None
    qos: OneLine | None = None
    constraint: OneLine | None = None
    nodes: Count = 1
    gpus_per_node: Annotated[int, Field(ge=0)] = 0
    gpu_type: OneLine | None = None
    gpu_request: Literal["gres", "gpus-per-node"] = "gres"
    ranks_per_node: Count | None = None
    cpus_per_rank: Count = 1
    memory: Annotated[str, BeforeValidator(_memory)] | None = None
    time: Annotated[int, BeforeValidator(_minutes)] = 60
    setup: Lines = Field(default=[])
    environment: dict[VariableName, str] = Field(default={})
    sbatch: dict[OptionName, OneLine | None] = Field(default={})

    @property
    def ranks_on_a_node(self) -> int:
        return self.ranks_per_node or self.gpus_per_node or 1

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_on_a_node

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.gpus_per_node and self.ranks_on_a_node > self.gpus_per_node:
            raise ValueError("ranks_per_node is above gpus_per_node, and each rank needs a GPU.")
        for option in self.sbatch.keys() & _RESERVED_OPTIONS.keys():
            key = _RESERVED_OPTIONS[option]
            raise ValueError(
                f"sbatch.{option} is set by the launcher. "
                + (f"Use `{key}`." if key else "Remove it.")
            )
        if self.memory and self.sbatch.keys() & {"mem", "mem-per-cpu", "mem-per-gpu"}:
            raise ValueError("SLURM takes one memory request: `memory` or one under `sbatch`.")
        return self


class Cluster(Section):
    """The contents of a cluster file."""

    scheduler: Literal["slurm", "local"] = "slurm"
    shards: Count = 1
    array_throttle: Count | None = None
    max_requeues: Annotated[int, Field(ge=0)] = 20
    warning_seconds: Annotated[int, Field(ge=1, le=65535)] = 180
    stage_data_to: OneLine | None = None
    # `load_cluster` has already merged `defaults` into the other three.
    defaults: Resources = Resources()
    train: Resources
    evaluate: Resources
    report: Resources

    @property
    def slurm_clusters(self) -> str | None:
        """The value of sbatch's --clusters. If one stage gives it, it holds for the whole chain."""
        return next(iter(self._named_clusters()), None)

    def _named_clusters(self) -> set[str]:
        stages = (self.train, self.evaluate, self.report)
        return {name for stage in stages if (name := stage.sbatch.get("clusters"))}

    @model_validator(mode="after")
    def _one_slurm_cluster(self) -> Self:
        if len(names := self._named_clusters()) > 1:
            raise ValueError(
                f"the stages name different clusters ({' and '.join(sorted(names))}), but a job "
                "can only wait for jobs on its own. Set sbatch.clusters once, under `defaults`."
            )
        return self


def shipped_clusters() -> dict[str, Path]:
    return documents_in(Path(str(files("cluster_configs"))))


def load_cluster(name: str, nodes: int | None = None, shards: int | None = None) -> Cluster:
    document = read_document(find_document(name, shipped_clusters(), "cluster"))
    # The report needs no GPU, and only training spans nodes.
    layers = {
        "train": {},
        "evaluate": {"nodes": 1},
        "report": {"nodes": 1, "gpus_per_node": 0, "ranks_per_node": 1},
    }
    defaults = {key: document.get("defaults") or {} for key in ("defaults", *layers)}
    document = merge(merge(defaults, layers), document)
    if nodes is not None:
        document = merge(document, {"train": {"nodes": nodes}})
    if shards is not None:
        document["shards"] = shards
    return _fit_to_machine(check(Cluster, document, f"Cluster {name}"))


def _fit_to_machine(cluster: Cluster) -> Cluster:
    """A local cluster that names no ranks takes one for each GPU."""
    if cluster.scheduler != "local":
        return cluster
    import torch

    gpus = {"gpus_per_node": torch.cuda.device_count()}
    stages = {kind: getattr(cluster, kind) for kind in ("train", "evaluate")}
    unset = {
        kind: each
        for kind, each in stages.items()
        if not (each.ranks_per_node or each.gpus_per_node)
    }
    return cluster.model_copy(
        update={kind: each.model_copy(update=gpus) for kind, each in unset.items()}
    )
