import resource

import jax
import numpy as np
import pytest
from etils import epath

from anon_jax.errors import UserError
from anon_jax.training.checkpoints import Checkpoints, TrainState


def state(seed):
    return TrainState({"weight": jax.device_put(np.random.default_rng(seed).random(100_000, np.float32))}, ())


def restored(folder):
    step, found = Checkpoints(epath.Path(folder)).restore(state(0))
    np.testing.assert_array_equal(found.trainable["weight"], state(step).trainable["weight"])
    return step


@pytest.fixture
def checkpoints(tmp_path):
    checkpoints = Checkpoints(epath.Path(tmp_path))
    checkpoints.restore(state(0))
    for step in (1, 2, 3):
        checkpoints.save(step, state(step))
    return checkpoints


def test_a_save_that_runs_out_of_space_costs_nothing(checkpoints, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"cannot save step 4 .* Earlier checkpoints are intact"):
            checkpoints.save(4, state(4))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert restored(tmp_path) == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2", "3"]


def truncate(folder):
    largest = max(
        (path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size
    )
    largest.write_bytes(largest.read_bytes()[:1000])


def test_a_damaged_checkpoint_gives_way_to_the_one_before(checkpoints, tmp_path):
    (tmp_path / "9").mkdir()
    truncate(tmp_path / "3")
    assert restored(tmp_path) == 2

    resumed = Checkpoints(epath.Path(tmp_path))
    resumed.restore(state(0))
    resumed.save(3, state(3))
    assert restored(tmp_path) == 3


def test_training_does_not_silently_start_again(checkpoints, tmp_path):
    truncate(tmp_path / "2")
    truncate(tmp_path / "3")
    with pytest.raises(UserError, match=r"no checkpoint in .* can be read"):
        restored(tmp_path)
    assert (tmp_path / "3").exists()
