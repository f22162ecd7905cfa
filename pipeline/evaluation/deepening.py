"""An evaluation that attacks only the survivors of a finished one."""

from pathlib import Path

from pipeline.artifacts.evaluations import Base, EvaluationFolder, Plan
from pipeline.config.evaluation import Request
from pipeline.errors import InputError


def continuing(request: Request, folder: EvaluationFolder) -> Request:
    """What the request leaves out is as in the evaluation that it deepens."""
    folder.results()
    base = folder.plan()
    if request.suite in base.suite_name.split("+") and request.seed == base.seed:
        raise InputError(
            f"{folder.path} has had the {request.suite} suite. Use another, or another --seed."
        )
    is_run = Path(request.model or base.model.source).is_dir()
    defaults = {
        "model": base.model.source,
        "weights": base.model.weights if is_run else None,
        "data": Path(base.data.source),
        "images": base.images,
        "threats": base.radii,
        "chunk_size": base.chunk_size,
        "batch_size": base.batch_size,
        "curve_images": base.curve_images,
        "ppgd_network": base.ppgd and base.ppgd.source,
        "ppgd_bound": base.ppgd and base.ppgd.bound,
    }
    unset = {key: value for key, value in defaults.items() if getattr(request, key) is None}
    return request.model_copy(update=unset)


def deepened(plan: Plan, folder: EvaluationFolder) -> Plan:
    base = folder.plan()
    same = {
        "model": plan.same_model(base),
        "data": plan.data.fingerprint == base.data.fingerprint,
        "number of images": plan.images == base.images,
        "radii": plan.radii == base.radii,
        "PPGD settings": not base.ppgd
        or (plan.ppgd or base.ppgd).identity() == base.ppgd.identity(),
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
    origin = Base(source=str(folder.path.resolve()), digest=base.digest(), suite=base.suite_name)
    return plan.model_copy(update={"deepens": origin})
