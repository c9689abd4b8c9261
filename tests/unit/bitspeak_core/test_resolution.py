"""The four config layers, and the selection of a preset."""

import pytest

from bitspeak_core.config.algorithms import ALGORITHMS
from bitspeak_core.config.parsing import flatten_settings, get_recorded_config
from bitspeak_core.config.preset_selection import EnvSpec
from bitspeak_core.config.presets import list_preset_names, load_preset
from bitspeak_core.config.resolution import CUSTOM_NETWORK_RATE, ConfigRequest
from bitspeak_core.errors import BadInput

CUSTOM_OBSERVER = {"observer.network": "networks.py:Network"}
CHANNEL_CHANGES = [
    {"bits": 1},
    {"bits": 64},
    {"symbols": 64, "length": 1},
    {"symbols": 4, "length": 3, "variable_length": True, "length_cost": 0.1},
    {"fault": ["flip:0.1@100.."]},
    {"observer.estimator": "reinforce"},
]


def resolve(overrides, *true_fields, parent=None):
    """Return the resolved config for an environment whose `EnvSpec` has `true_fields`."""
    env_spec = EnvSpec(**{name: name in true_fields for name in EnvSpec.model_fields})
    return ConfigRequest({"env": "env.py:Env"} | overrides, parent).resolve(lambda _: env_spec)


@pytest.mark.parametrize(
    ("overrides", "true_fields", "expected"),
    [
        ({}, [], "control"),
        ({}, ["has_explorer_view"], "two-views"),
        ({}, ["has_teammate_messages"], "teammates"),
        ({"explorer.memory": 8}, [], "recurrent-explorer"),
        ({}, ["has_labels"], "supervised"),
        ({}, ["has_labels", "has_continuous_inputs"], "supervised-mlp-observer"),
        ({"observer.hidden": []}, ["has_labels", "has_continuous_inputs"], "supervised"),
        ({"explorer.hidden": [8]}, ["has_labels"], "supervised-mlp-explorer"),
        ({"learning.method": "distillation"}, ["has_labels"], "control"),
        ({"learning.method": "dqn"}, [], "none"),
        ({"env": "simple"}, [], "simple"),
        ({"env": "simple", "preset": "Default"}, [], "simple"),
        ({"env": "simple", "explorer.memory": 8}, [], "simple-memory"),
    ],
)
def test_resolve_selects_preset_from_spaces_and_architecture(overrides, true_fields, expected):
    assert resolve(overrides, *true_fields).settings.preset == expected


@pytest.mark.parametrize("change", CHANNEL_CHANGES, ids=str)
@pytest.mark.parametrize(
    ("env", "true_fields"),
    [("simple", []), ("env.py:Env", []), ("reconstruction", ["has_labels", "has_one_attribute"])],
)
def test_resolve_other_channel_changes_no_other_setting(env, true_fields, change):
    expected = flatten_settings(resolve({"env": env}, *true_fields).settings) | change
    assert flatten_settings(resolve({"env": env} | change, *true_fields).settings) == expected


@pytest.mark.parametrize("overrides", [{}, {"observer.memory": 4}, {"preset": "control"}])
def test_builtin_env_keeps_its_topology_with_any_preset(overrides):
    assert resolve({"env": "simple_reference"} | overrides).settings.hears == "teammates"


def test_resolve_names_layer_of_each_value():
    parent = resolve({"env": "simple", "bits": 4}).settings
    layer_names = resolve({"env": "simple", "seed": 1}, parent=parent).layer_names
    keys = ("epsilon.hold", "epsilon.greedy_worlds", "bits", "learning.rate", "seed")
    expected = ["algorithm", "algorithm", "parent", "parent", "user"]
    assert [layer_names[key] for key in keys] == expected
    assert resolve({"env": "simple"}).layer_names["learning.rate"] == "preset"


@pytest.mark.parametrize("name", list_preset_names())
def test_every_preset_resolves_with_its_algorithm(name):
    settings = resolve({"preset": name}).settings
    assert settings.learning.method == (load_preset(name).method or "distillation")
    assert settings.learning.method in ALGORITHMS


@pytest.mark.parametrize(
    ("overrides", "true_fields"), [({"env": "simple"}, []), ({}, []), ({}, ["has_labels"])]
)
def test_custom_network_gets_ordinary_rate_or_users_own(overrides, true_fields):
    for user_rate in ({}, {"learning.rate": 0.0001}):
        settings = resolve(overrides | CUSTOM_OBSERVER | user_rate, *true_fields).settings
        expected_rate = user_rate.get("learning.rate", CUSTOM_NETWORK_RATE)
        assert settings.learning.rate * settings.observer.rate_scale == pytest.approx(expected_rate)


def test_child_with_new_custom_network_does_not_inherit_its_rate():
    parent = resolve({}, "has_labels").settings
    child = resolve(CUSTOM_OBSERVER | {"reset": "observer"}, "has_labels", parent=parent).settings
    assert child.learning.rate * child.observer.rate_scale == pytest.approx(CUSTOM_NETWORK_RATE)


def test_recorded_config_omits_replaced_settings():
    settings = resolve(CUSTOM_OBSERVER | {"symbols": 4, "length": 2}).settings
    recorded = get_recorded_config(settings)
    assert not {"bits", "observer.hidden"} & recorded.keys()
    assert "explorer.hidden" in recorded


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"preset": "papre"}, "Did you mean 'paper'"),
        ({"preset": "paper", "learning.method": "answers"}, "needs learning.method=dqn"),
        ({"learning.method": "sac"}, "learning.method must be one of 'distillation'"),
    ],
)
def test_request_with_unknown_or_conflicting_name_is_rejected(overrides, message):
    with pytest.raises(BadInput, match=message):
        ConfigRequest(overrides)
