"""The config of `hydra/sweeper=optuna`, which has the keys of Hydra's Optuna plugin and some of ours."""

import functools
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins

TARGET = "longrein.tuning"
# Configs written for Hydra's plugin name its class as their target. They run as Longrein studies too.
TARGETS = (TARGET, "hydra_plugins.hydra_optuna_sweeper.optuna_sweeper.OptunaSweeper")

DEFAULTS = {
    "defaults": [{"sampler": "tpe"}, "_self_"],
    "_target_": TARGET,
    "metric": "eval/return",
    "direction": "maximize",
    "n_trials": 20,
    "n_jobs": 2,
    "max_failure_rate": 0.0,
    "rungs": 0,
    "reduction": 3,
    "generations": 0,
    "test_seeds": 5,
    **dict.fromkeys(["default_space", "params", "search_space", "custom_search_space", "storage", "study_name"]),
}
_SAMPLERS = {  # A key that is left at null has Optuna's default.
    "tpe": (
        "TPE",
        "prior_weight consider_magic_clip consider_endpoints n_startup_trials n_ei_candidates multivariate "
        "warn_independent_sampling",
    ),
    "random": ("Random", ""),
    "grid": ("Grid", ""),
    "nsgaii": ("NSGAII", "population_size mutation_prob crossover_prob swapping_prob constraints_func"),
    "cmaes": (
        "CmaEs",
        "x0 sigma0 independent_sampler warn_independent_sampling consider_pruned_trials inc_popsize "
        "use_separable_cma source_trials",
    ),
}


@functools.cache
def register() -> None:
    Plugins.instance()  # If Hydra's plugin is installed, it stores its configs now, and ours replace them.
    store = ConfigStore.instance()
    store.store("optuna", DEFAULTS, group="hydra/sweeper")
    for name, (kind, keys) in _SAMPLERS.items():
        node: dict[str, Any] = {"_target_": f"optuna.samplers.{kind}Sampler", **dict.fromkeys(["seed", *keys.split()])}
        store.store(name, node, group="hydra/sweeper/sampler")
