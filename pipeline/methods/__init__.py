"""Training methods: each turns a batch and a threat into a loss.

The modules that define methods import no torch, so that a recipe is checked quickly.
"""

from pipeline.config.components import Registry
from pipeline.config.recipe import Cost, MethodSection
from pipeline.methods.apgd import APGD, EAT, SAT
from pipeline.methods.base import Method
from pipeline.methods.fgsm import NFGSM, RFGSM
from pipeline.methods.mast import MAST
from pipeline.methods.ncat import NCAT
from pipeline.methods.ncat_variants import NCATAverage, NuAT
from pipeline.methods.pat import PAT
from pipeline.methods.pgd import PGD
from pipeline.methods.plain import Plain
from pipeline.methods.ramp import RAMP
from pipeline.methods.trades import TRADES
from pipeline.methods.union import MSD, Average, Max

METHODS: Registry[Method] = Registry(
    "method",
    Method,
    {
        "ncat": NCAT,
        "nuat": NuAT,
        "ncat-avg": NCATAverage,
        "mast": MAST,
        "plain": Plain,
        "rfgsm": RFGSM,
        "nfgsm": NFGSM,
        "pgd": PGD,
        "trades": TRADES,
        "apgd": APGD,
        "sat": SAT,
        "eat": EAT,
        "avg": Average,
        "max": Max,
        "msd": MSD,
        "ramp": RAMP,
        "pat": PAT,
    },
)


def make_method(section: MethodSection) -> Method:
    """The method that a recipe names. For a user's own method, this runs their code."""
    kind = METHODS.find(section.name)
    settings = {
        key: value for key, value in section.settings.items() if key in kind.setting_names()
    }
    return kind(kind.Settings.model_validate(settings))


def stored_cost(section: MethodSection) -> Cost | None:
    """The cost of a stored recipe's method, if it is known. No user's code runs.

    Recipes of format 1 hold no cost, but name only built-in methods.
    """
    if section.cost is None and section.name in METHODS.built_in:
        return make_method(section).cost()
    return section.cost
