from asc_dist.cluster.slurm import commands


def test_a_minute_of_waiting_asks_the_controller_ten_times_at_most(monkeypatch):
    pauses = []
    monkeypatch.setattr(commands.time, "sleep", pauses.append)
    monkeypatch.setattr(commands.time, "monotonic", lambda: sum(pauses))
    assert 5 < len(list(commands.backing_off(60))) <= 10 and sum(pauses) == 60 and min(pauses) >= 1
