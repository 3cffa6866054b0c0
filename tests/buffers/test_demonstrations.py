import pytest
import torch
from helpers import cli, probe, small, trained

LONG, SHORT = probe("Counter", length=3), probe("Steady")


@pytest.mark.parametrize("buffer", ["replay", "prioritized"])
@pytest.mark.parametrize(("share", "rows"), [(0.25, 2), (1, 8), (0, 0)])
def test_they_fill_their_share_in_windows_and_are_never_evicted(buffer, share, rows, experience):
    shown = experience(*LONG, "env.kwargs.action=discrete", steps=30)
    own = [f"buffer.demonstrations={shown}", f"buffer.demonstration_share={share}", "buffer.n_step=2"]
    run = trained(*small("dqn", buffer, steps=300), *SHORT, *own, "hook=[reward_scale]", "hook.reward_scale.scale=10")
    for _ in range(20):
        run.buffer.rounds -= 1
        (batch,) = run.buffer.batches()
        ours, theirs = batch.reward[: 8 - rows], batch.reward[8 - rows :]
        assert (ours == 10).all() and torch.equal(theirs, 10 * batch.next_observation[8 - rows :, :, 0])
        assert all(window in ([10, 20], [20, 30], [30, 30]) for window in theirs.tolist())


def test_each_part_keeps_its_own_priorities(experience):
    shown = experience(*LONG, "env.kwargs.action=discrete", steps=30)
    buffer = trained(*small("dqn", "prioritized"), *SHORT, f"buffer.demonstrations={shown}", "buffer.alpha=1").buffer
    buffer.rounds -= 1
    (batch,) = buffer.batches()
    buffer.reprioritize(batch, torch.tensor([1e6, 0, 0, 0, 0, 0, 0, 1e6]))
    buffer.rounds -= 1
    assert next(buffer.batches()).slot.tolist() == [batch.slot[0]] * 4 + [batch.slot[7]] * 4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("buffer.demonstration_share=0.2", "needs demonstrations"),
        ("buffer.demonstrations=absent", "does not exist"),
        ("SHOWN buffer.demonstration_share=0.01", "is not one sample"),
        ("SHOWN env.kwargs.observation=tuple", "but the env has"),
        ("SHOWN hook.watch._target_=methods.Watcher", "rules out hook watch"),
    ],
)
def test_refusals(overrides, message, setting, experience):
    shown = f"buffer.demonstrations={experience(*probe('Noise', action='discrete'))}"
    result = cli("train", *setting("dqn"), *overrides.replace("SHOWN", shown).split())
    assert result.code == 2 and message in result.err
