import pytest

import bitspeak


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bitspeak.eval("run", episodes="many"), "episodes must be .*, got 'many'"),
        (lambda: bitspeak.train(allow="custom.py:Env"), r"allow must be Sequence\[str\]"),
        (lambda: bitspeak.train(settings=["bits=4"]), "settings must be Mapping"),
        (lambda: bitspeak.sweep({"bits": "248"}), "vary must give a list of values for bits"),
        (lambda: bitspeak.status(None), "run must be a path.*got None"),
        (lambda: bitspeak.analyze({"run": "directory"}), "run_or_log must be a path"),
        (lambda: bitspeak.export("run"), "missing a required .*'out'"),
    ],
)
def test_api_argument_of_wrong_type_error_names_the_parameter(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(bitspeak.BadInput, match=message):
        call()
    assert list(tmp_path.iterdir()) == []
