"""The metrics that training passes to `callback` and writes to TensorBoard."""

import pandas as pd
import pytest

from bitspeak_core.errors import BadInput


def test_callback_and_tensorboard_after_resume_match_metrics_csv(train, tmp_path):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    run = tmp_path / "run"
    callback_rows = []

    def raise_on_second_row(row):
        callback_rows.append(row)
        if len(callback_rows) == 2:
            raise LookupError

    settings = {"ticks": 100, "record.tensorboard": True, "checkpoint.ticks": 30}
    with pytest.raises(LookupError):
        train(settings, out=run, callback=raise_on_second_row)
    train(base={}, resume=run, out=None, callback=callback_rows.append)

    metrics = pd.read_csv(run / "metrics.csv")
    # The run resumes from tick 30, so the callback receives tick 50 again.
    assert [row["tick"] for row in callback_rows] == [25, 50, 50, 75, 100]
    empty_cells = {"faults": "", "observer_custom_loss": None, "explorer_custom_loss": None}
    assert callback_rows[-1] == pytest.approx(metrics.iloc[-1].to_dict() | empty_cells)
    events = EventAccumulator(str(run / "tensorboard")).Reload().Tensors("agent/return_mean")
    assert [event.step for event in events] == metrics.tick.tolist()
    event_values = [make_ndarray(event.tensor_proto).item() for event in events]
    assert event_values == pytest.approx(metrics.return_mean.tolist())
    tags = EventAccumulator(str(run / "tensorboard")).Reload().Tags()["tensors"]
    assert {"agent/explorer_loss", "agent/observer_learning_rate"} <= set(tags)


def test_train_non_callable_callback_is_rejected(train):
    with pytest.raises(BadInput, match=r"callback must be Callable.*, got 3"):
        train(callback=3)
