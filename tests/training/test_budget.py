import pytest

from lookonce.training.budget import EpochBudget, TimeBudget
from lookonce.training.progress import TrainerState


def simulate_run(budget, state, start_seconds, step_seconds=0.1):
    """Return the elapsed time at which `budget` ends a run whose first step begins at `start_seconds`."""
    elapsed_seconds = start_seconds
    while state.completed_fraction < 1:
        elapsed_seconds += step_seconds
        state.step += 1
        state.completed_fraction = budget.compute_completed_fraction(state, step_seconds, elapsed_seconds)
    return elapsed_seconds


def test_epoch_budget_rounds_step_count_up():
    state = TrainerState()
    simulate_run(EpochBudget(3, steps_per_epoch=2.5), state, start_seconds=0)
    assert state.step == 8


def test_time_budget_reserves_time_for_final_validation_and_report():
    end_seconds = simulate_run(TimeBudget(0.5), TrainerState(validation_seconds=2), start_seconds=5)
    assert end_seconds == pytest.approx(30 - 1.3 * 2 - 1.5, abs=0.11)


def test_time_budget_still_trains_if_data_loading_used_it_up():
    assert simulate_run(TimeBudget(1), TrainerState(), start_seconds=100) > 102


@pytest.mark.parametrize(
    ("validation_seconds", "completed_fraction", "expected"), [(0.5, 0.5, True), (2, 0.5, False), (0.5, 0.95, False)]
)
def test_time_budget_skips_expensive_and_late_validations(validation_seconds, completed_fraction, expected):
    state = TrainerState(
        completed_fraction=completed_fraction, validation_seconds=validation_seconds, validation_count=1
    )
    assert TimeBudget(1).allows_intermediate_validation(state) == expected
