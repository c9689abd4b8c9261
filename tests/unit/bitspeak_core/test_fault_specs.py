import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitspeak_core.errors import BadInput
from bitspeak_core.faults.schedule import (
    FaultSpec,
    add_faults,
    get_active_specs,
    parse_faults,
    remove_fault,
)

SCHEDULE = "mask:1-3+flip:0.1+mask:2,4@9..+mask:2@20.."
POSITIONS = st.sets(st.integers(0, 15), min_size=1).map(lambda bits: tuple(sorted(bits)))
KINDS = st.one_of(
    st.tuples(st.sampled_from(["mask", "stuck"]), POSITIONS),
    st.tuples(st.sampled_from(["flip", "erase", "drop"]), st.tuples(st.floats(0, 1))),
    st.tuples(st.just("burst"), st.tuples(st.floats(0, 0.5), st.floats(1, 99))),
    st.tuples(st.just("delay"), st.tuples(st.integers(0, 100))),
    st.tuples(st.just("shuffle"), st.just(())),
)


def make_fault_spec(kind, start, duration):
    end = None if duration is None else start + duration
    return FaultSpec(*kind, start, end)


SPECS = st.builds(make_fault_spec, KINDS, st.integers(0, 30), st.none() | st.integers(1, 30))


@given(st.lists(SPECS, min_size=1, max_size=4))
def test_parse_faults_round_trips_formatted_specs(faults):
    assert parse_faults(map(str, faults), 16) == faults
    assert parse_faults(" + ".join(map(str, faults)).upper(), 16) == faults


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" MASK : 3, 0 - 2 @ 5 .. ", "mask:0-3@5.."),
        ("Flip:.50", "flip:0.5"),
        ("shuffle@..", "shuffle"),
    ],
)
def test_parse_faults_ignores_case_and_whitespace(text, expected):
    assert [str(fault) for fault in parse_faults(text, 8)] == [expected]


@pytest.mark.parametrize(
    "code_spec",
    ["Faults.py:jam", "/My Work/c++/a@b/faults.py:Jam", "../f.py:Jam", "lab.faults:Jam"],
)
def test_parse_faults_keeps_path_and_case_of_custom_class(code_spec):
    specs = ["shuffle", f"{code_spec}:A,2/from=agent_0@5..", "flip:0.1"]
    faults = parse_faults("+".join(specs), 8)
    assert [str(fault) for fault in faults] == specs
    assert (faults[1].kind, faults[1].argument, faults[1].start) == (code_spec, "A,2", 5)


@pytest.mark.parametrize(
    "spec",
    [
        "mask:16",
        "flip:1.5",
        "mask:9-3",
        "fog",
        "flip",
        "flip:nan",
        "flip:0,5",
        "mask:",
        "delay:1.5",
        "delay:101",
        "shuffle:1",
        "burst:0.1",
        "burst:0.9,2",
        "drop:0.1@5",
        "drop:0.1@9..9",
        "mask:1 2",
        "",
    ],
)
def test_parse_faults_invalid_spec_error_lists_valid_forms(spec):
    with pytest.raises(BadInput, match="Valid forms: mask:8-15"):
        parse_faults(spec, 16)


@given(st.text("maskflipburst:0123456789.,-@+e ", max_size=14))
def test_parse_faults_arbitrary_text_round_trips_or_is_rejected(text):
    try:
        faults = parse_faults(text, 16)
    except BadInput as error:
        assert "bad fault" in str(error)
    else:
        assert parse_faults(map(str, faults), 16) == faults


@given(st.lists(SPECS, max_size=4), st.booleans(), st.integers(0, 40))
def test_add_faults_leaves_earlier_ticks_unchanged(faults, clear, injection_tick):
    updated = add_faults(faults, [FaultSpec("shuffle")], clear, injection_tick)
    assert parse_faults(map(str, updated), 16) == updated
    for tick in range(70):
        original_specs = get_active_specs(faults, tick)
        if tick < injection_tick:
            expected = original_specs
        elif clear:
            expected = ["shuffle"]
        else:
            expected = [*original_specs, "shuffle"]
        assert get_active_specs(updated, tick) == expected


@pytest.mark.parametrize(
    ("removed_spec", "expected"),
    [
        ("mask:2", "mask:1-3@..9 mask:1,3@9.. flip:0.1 mask:4@9.. mask:2@20.."),
        ("mask:0-7", "mask:1-3@..9 flip:0.1 mask:2@20.."),
        ("flip:0.1", "mask:1-3 flip:0.1@..9 mask:2,4@9.. mask:2@20.."),
    ],
)
def test_remove_fault_preserves_history_order_and_future_faults(removed_spec, expected):
    faults = parse_faults(SCHEDULE, 8)
    assert (
        " ".join(map(str, remove_fault(faults, *parse_faults(removed_spec, 8), tick=9))) == expected
    )


@pytest.mark.parametrize("absent", ["flip:0.2", "stuck:2", "mask:0", "mask:2/from=a"])
def test_remove_fault_inactive_fault_is_rejected(absent):
    faults = parse_faults(SCHEDULE, 8)
    with pytest.raises(BadInput, match="there is no"):
        remove_fault(faults, *parse_faults(absent, 8), tick=9)


@pytest.mark.parametrize(
    ("specs", "removed_spec", "expected"),
    [
        ("mask:2@100..", "mask:2", []),
        ("mask:2,3@100..", "mask:2", ["mask:3@100.."]),
        ("flip:0.1@10..60+flip:0.1@100..", "flip:0.1", ["flip:0.1@10..50"]),
        ("mask:2@100..+mask:2@500..", "mask:2", ["mask:2@500.."]),
    ],
)
def test_remove_fault_during_recovery_removes_faults_already_reached(specs, removed_spec, expected):
    (fault,) = parse_faults(removed_spec, 8)
    faults = remove_fault(parse_faults(specs, 8), fault, tick=50, furthest_tick=120)
    assert list(map(str, faults)) == expected
