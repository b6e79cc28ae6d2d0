import pytest
import torch

from asc_dist.engine import hardware, self_test
from asc_dist.errors import UserError


def test_doctor_fails_clearly_where_the_gpu_asked_for_is_missing(command, tmp_path):
    result = command("doctor", "--gpus", 1, "--out", tmp_path)
    assert result.returncode == 1 and "FAIL GPUs" in result.stdout and "1 check(s) failed" in result.stderr


def test_a_step_with_wrong_gradients_is_noticed(monkeypatch):
    monkeypatch.setattr(
        self_test, "load", lambda name, more, load=self_test.load: load(name, [*more, "train.batch_size=2"])
    )
    test, stepper, made = self_test.SelfTest(hardware.CPU), self_test.stepper, []

    def faulty_first(learner, *rest):
        for parameter in () if made else learner.network.parameters():
            parameter.register_hook(torch.neg)
        made.append(learner)
        return stepper(learner, *rest)

    monkeypatch.setattr(self_test, "stepper", faulty_first)
    with pytest.raises(UserError, match="differs from the CPU's"):
        test.step()


@pytest.mark.gpu
def test_doctor_passes_on_a_gpu_on_the_fast_path(command, tmp_path):
    result = command("doctor", "--gpus", 1, "--out", tmp_path)
    assert result.returncode == 0 and ", compiled," in result.stdout, result.stdout
