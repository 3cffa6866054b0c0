import pytest
from helpers import cli, outcome, probe, sabotage, small, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from longrein.store.directory import RunDirectory

PLAIN = [*small("dqn"), *probe("Noise")]


def test_tensorboard_has_every_row_also_when_it_joins_on_a_resume():
    cli("train", *PLAIN, *sabotage(50), "hydra.run.dir=run")
    assert cli("resume", "run", "logger=tensorboard").code == 0
    events = EventAccumulator("run/tensorboard").Reload().Scalars("buffer/mean_reward")
    rows = RunDirectory("run").rows()
    assert [event.step for event in events] == [row["step"] for row in rows]
    assert [event.value for event in events] == pytest.approx([row["buffer/mean_reward"] for row in rows], rel=1e-5)


def test_a_failing_logger_never_ends_a_run():
    result = cli("train", *PLAIN, "logger._target_=probes.Broken", "hydra.run.dir=run")
    assert result.code == 0 and result.err.count("the server is gone") == 1
    assert outcome(RunDirectory("run")) == outcome(train("plain", *PLAIN))
