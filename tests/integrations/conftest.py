import os
from unittest.mock import patch

import pytest
from accelerate.state import AcceleratorState
from torch.optim.optimizer import register_optimizer_step_post_hook

from tests.regularizer.textbook import flat


@pytest.fixture(autouse=True)
def fresh_libraries(tmp_path, monkeypatch):
    """The libraries read and write process-wide settings, and files in the working folder."""
    monkeypatch.chdir(tmp_path)
    with patch.dict(os.environ):
        # An earlier test's DeepSpeed run leaves these, and they would pass for a launcher's.
        for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
            os.environ.pop(name, None)
        yield
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture
def stepped_gradients():
    """The gradient that each optimizer step used, whichever library takes the step."""
    seen = []

    def record(optimizer, args, kwargs):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        # The Trainer sorts parameters into groups, so they are matched by identity.
        seen.append({parameter: parameter.grad.detach().cpu().clone() for parameter in parameters})

    with register_optimizer_step_post_hook(record):
        yield lambda model: [flat([step[parameter] for parameter in model.parameters()]) for step in seen]
