"""The table of what goes together, made from what the components declare."""

from longrein.assembly.compatibility import Part, Selection, conflicts
from longrein.config import catalog
from longrein.core.traits import Trait
from longrein.tables import Table

KINDS = ("discrete", "continuous", "multi-discrete", "mixed")


def row(agent):
    needs_several = catalog.read("env", catalog.agent_choices(agent)["env"])["defaults"][0] == "pettingzoo"
    usual = {group: Part.shipped(group, catalog.agent_choices(agent)[group]) for group in ("exploration", "buffer")}

    def works(**changes):
        kinds, offline = changes.pop("kinds", KINDS), changes.pop("offline", (False, True))
        parts = {"agent": Part.shipped("agent", agent)} | usual | changes
        acting = "exploration" in changes
        teacher = (Part.shipped("hook", "teacher"),) * (acting and agent == "bc")
        return any(
            not conflicts(Selection(**{"listed": teacher} | parts | idle, action_kind=kind, dataset=dataset))
            for kind in kinds
            for dataset in ((False,) if acting else offline)
            for idle in [{"exploration": Part.shipped("exploration", "none")} if dataset else {}]
        )

    def options(group):
        names = [name for name in catalog.options(group) if works(**{group: Part.shipped(group, name)})]
        if needs_several and group == "buffer":
            names = [name for name in names if Part.shipped(group, name).cls.takes_several_agents]
        return ", ".join(sorted(names, key=lambda name: name != usual[group].name)) or None

    dataset = (
        "no"
        if needs_several or not works(offline=(True,))
        else "optional"
        if works(exploration=Part.shipped("exploration", "none"))
        else "required"
    )
    bonuses = "yes" if works(listed=(Part.shipped("reward_signal", "rnd"),)) else "no"
    kinds = ", ".join(kind for kind in KINDS if works(kinds=(kind,)))
    masks = "yes" if Part.shipped("agent", agent).cls.takes_masks else "no"
    memory = "yes" if Trait.MEMORY in Part.shipped("agent", agent).cls.offers else "no"
    several = "required" if needs_several else "no" if dataset == "required" or agent == "bc" else "optional"
    return [agent, kinds, masks, memory, options("exploration"), options("buffer"), bonuses, dataset, several]


def table():
    header = ["Agent", "Actions", "Masks", "Memory", "Explorations", "Buffers", "Bonuses", "Dataset", "Several agents"]
    return Table(header, [row(agent) for agent in catalog.options("agent")]).markdown()
