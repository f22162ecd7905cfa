"""An evaluation that attacks only the survivors of a finished one."""

from pathlib import Path

from pipeline.artifacts.evaluations import Base, EvaluationFolder, Plan
from pipeline.artifacts.runs import RunFolder
from pipeline.config.components import file_reference
from pipeline.errors import InputError
from pipeline.evaluation.request import Request
from pipeline.evaluation.trust import check_model_trusted, check_threat_trusted
from pipeline.threats import THREATS


def continuing(request: Request, folder: EvaluationFolder) -> Request:
    """The request, with what it leaves out taken from the evaluation that it deepens."""
    results, base = folder.results(), folder.plan()
    model = base.model
    if not (request.model or _is_file_of_format_1(base)):
        check_model_trusted(model.source, model.arguments, str(folder.path))
    threats = dict(request.threats or {})
    named = {THREATS.find(name).norm for name in threats}
    for name, threat in base.threats.items():
        if name not in named and not threat.smaller_than:
            check_threat_trusted(threat.source, threat.radius, str(folder.path))
            threats[threat.source] = tuple(base.threats[key].radius for key in base.by_radius(name))
    defaults = {
        "model": model.source,
        "weights": model.weights
        if RunFolder(Path(request.model or model.source)).exists()
        else None,
        # Arguments can tell a factory what to run, so a model named anew gets no stored ones.
        "model_args": None if request.model else model.arguments or None,
        "checkpoint": model.checkpoint and Path(model.checkpoint),
        "normalize": model.normalize,
        "data": Path(base.data.source),
        "images": base.images,
        "chunk_size": base.chunk_size,
        "batch_size": base.batch_size,
        "curve_images": base.curve_images,
        "ppgd_network": results.ppgd and results.ppgd.source,
    }
    unset = {key: value for key, value in defaults.items() if getattr(request, key) is None}
    return request.model_copy(update=unset | {"threats": threats})


def _is_file_of_format_1(base: Plan) -> bool:
    """Release 0.1.0 did not note which code a user had named, so the file in its plan still runs.

    Such a plan names only a file by its full path, with no arguments.
    """
    source = base.model.source
    path = parts[0] if (parts := file_reference(source)) else Path(source)
    return base.format == 1 and not base.model.arguments and path == path.resolve()


def _identities(plan: Plan) -> set[tuple[str, str]]:
    return {(name, threat.identity) for name, threat in plan.threats.items()}


def deepened(plan: Plan, folder: EvaluationFolder) -> Plan:
    """The plan as one that continues the folder's, which must be of the same model and images."""
    base = folder.plan()
    is_repeat = plan.suite in base.suite_name.split("+") and plan.seed == base.seed
    if is_repeat and plan.suite_sha256 in (None, base.suite_sha256):
        raise InputError(
            f"{folder.path} has had the {plan.suite} suite. Use another, or another --seed."
        )
    same = {
        "model": plan.same_model(base),
        "data": plan.data.fingerprint == base.data.fingerprint,
        "number of images": plan.images == base.images,
        "radii and threats": plan.radii == base.radii and _identities(base) <= _identities(plan),
        "chunk size": plan.chunk_size == base.chunk_size,
    }
    if changed := [name for name, is_same in same.items() if not is_same]:
        raise InputError(f"Deepening {folder.path} needs its own {' and '.join(changed)}.")
    if plan.save_adversarials and not base.save_adversarials:
        raise InputError(
            f"{folder.path} kept no adversarial images. Leave out --save-adversarials."
        )
    if missing := folder.missing(range(base.chunks)):
        raise InputError(
            f"Deepening needs {folder.chunk_file(missing[0])}, which is gone. Evaluate anew."
        )
    threats = {name: plan.threats[name] for name in base.threats | plan.threats}
    for name, old in base.threats.items():
        new = threats[name].attack
        # A stand-in for the suite has nothing to add to its own earlier work.
        is_done = new != plan.suite and new in old.attack.split("+")
        attack = old.attack if is_done else f"{old.attack}+{new}"
        threats[name] = threats[name].model_copy(update={"attack": attack})
    origin = Base(source=str(folder.path.resolve()), digest=base.digest(), suite=base.suite_name)
    return plan.model_copy(update={"deepens": origin, "threats": threats})
