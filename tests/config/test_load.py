import os
import traceback
from pathlib import Path

import pytest
from pydantic import ValidationError

from baton.config.load import load_settings
from baton.config.settings import Settings, split_address
from baton.core.errors import BatonError, Code
from baton.records.engines import Location


@pytest.fixture(autouse=True)
def empty_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("BATON_")]:
        monkeypatch.delenv(name)


def load(text):
    Path("baton.yaml").write_text(text)
    return load_settings(None)


def refusal(text):
    with pytest.raises(BatonError) as raised:
        load(text)
    assert raised.value.code is Code.INVALID_CONFIG
    return raised.value.message


def test_without_a_file_everything_is_local(tmp_path):
    settings = load_settings(None)
    assert settings.data_dir == tmp_path / ".baton"
    assert settings.nats.url is None
    assert settings.database.url is None
    assert settings.models["default"].backend == "local"


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "nats:\n  # url: nats://broker:4222\n"])
def test_a_file_or_section_with_nothing_in_it_gives_the_defaults(text):
    assert load(text) == Settings()


def test_data_dir_is_relative_to_the_file(tmp_path):
    path = Path("elsewhere/other.yaml")
    path.parent.mkdir()
    path.write_text("data_dir: state")
    settings = load_settings(path)
    assert settings.config_dir == tmp_path / "elsewhere"
    assert settings.data_dir == tmp_path / "elsewhere/state"


def test_a_sqlite_file_is_relative_to_the_file(tmp_path):
    path = Path("elsewhere/other.yaml")
    path.parent.mkdir()
    path.write_text("database: {url: 'sqlite:///my.db'}")
    assert Location.of(load_settings(path)).url.database == str(tmp_path / "elsewhere/my.db")


def test_a_named_file_must_exist():
    with pytest.raises(BatonError, match=r"absent\.yaml") as raised:
        load_settings(Path("absent.yaml"))
    assert raised.value.code is Code.INVALID_CONFIG


def test_a_variable_overrides_one_key_and_leaves_its_neighbours(monkeypatch):
    monkeypatch.setenv("BATON_NATS__URL", "nats://a:4222, nats://b:4222")
    monkeypatch.setenv("BATON_MODELS__DEFAULT__THREADS", "3")
    settings = load("nats: {url: 'nats://c:4222', replicas: 3}\nmodels: {default: {model: x/y}}")
    assert (settings.nats.url, settings.nats.replicas) == ("nats://a:4222, nats://b:4222", 3)
    assert (settings.models["default"].model, settings.models["default"].threads) == ("x/y", 3)


def test_users_names_keep_their_case_in_variables(monkeypatch):
    monkeypatch.setenv("BATON_GATEWAY__TENANTS__Acme__MAX_BACKLOG", "5")
    monkeypatch.setenv("BATON_GATEWAY__TENANTS", '{"IBM": {"max_backlog": 6}}')
    monkeypatch.setenv("BATON_TOOLS__MCP__GIT__ENV__MY_TOKEN", "123")
    monkeypatch.setenv("BATON_TOOLS__MCP__GIT__COMMAND", '["git"]')
    settings = load("gateway: {tenants: {Acme: {requests_per_s: 2}}}")
    tenants = settings.gateway.tenants
    assert {name: each.max_backlog for name, each in tenants.items()} == {"Acme": 5, "IBM": 6}
    assert tenants["Acme"].requests_per_s == 2
    assert settings.tools.mcp["git"].env == {"MY_TOKEN": "123"}


def test_settings_built_in_code_ignore_the_environment_and_are_frozen(monkeypatch):
    monkeypatch.setenv("BATON_WORKERS__SLOTS", "3")
    settings = Settings()
    assert settings.workers.slots == 1024
    with pytest.raises(ValidationError):
        settings.workers.slots = 3


def test_empty_variables_and_those_of_kubernetes_are_ignored(monkeypatch):
    monkeypatch.setenv("BATON_NATS__URL", "")
    monkeypatch.setenv("BATON_GATEWAY_PORT", "tcp://10.0.0.1:50051")
    assert load_settings(None) == Settings()


def test_every_unknown_key_is_reported_with_its_line_and_a_suggestion():
    assert refusal("log: {}\nnats:\n  replicas: 1\n  ulr: x\ngatway: {}\n").splitlines() == [
        "baton.yaml:4: nats.ulr: unknown key; did you mean 'url'?",
        "baton.yaml:5: gatway: unknown key; did you mean 'gateway'?",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- a list", "should be a mapping"),
        ("nats: yes", "nats: should be a mapping"),
        ("nats: {url: 'broker:4222'}", "nats://HOST:4222"),
        ("nats: {ack_wait_s: 0}", "greater than 0"),
        ("gateway: {grpc: 50051}", "HOST:PORT"),
        ("gateway: {http: 'localhost:70000'}", "65535"),
        ("workers: {slots: many}", "should be a whole number"),
        ("log: {format: xml}", "'text' or 'json'"),
        ("database: {url: 'mysql://host/baton'}", "postgresql://"),
        ("config_dir: /etc", "config_dir: is always"),
        ("policy: [{decision: ask, tol: x}]", "policy[0].tol: unknown key; did you mean"),
        ("tools: {python: [shop.py]}", "tools.python[0]: must be a module"),
    ],
)
def test_a_bad_value_is_refused_with_its_line_and_cause(text, cause):
    message = refusal(text)
    assert message.startswith("baton.yaml:1: ")
    assert cause in message


def test_config_dir_is_never_offered_as_a_key():
    assert "config_dir" not in refusal("config_dri: /etc\nzzz: 1")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("BATON_NATS__REPLICAS", "three", "should be a whole number"),
        ("BATON_NATS__ULR", "x", "did you mean 'url'?"),
        ("BATON_NATZ__URL", "x", "did you mean 'nats'?"),
        ("BATON_GATEWAY__TENANTS__Acme__MAX_BACKLOG", "0", "tenants.Acme.max_backlog"),
        ("BATON_NATS", "{", "must be JSON"),
        ("BATON_NATS", '{"replicas": 0}', "nats.replicas"),
    ],
)
def test_a_bad_variable_is_blamed_and_not_the_file(monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    message = refusal("nats: {replicas: 3}")
    assert message.startswith(f"{name}: ")
    assert cause in message


def test_a_bad_file_is_blamed_and_not_a_variable_of_the_same_section(monkeypatch):
    monkeypatch.setenv("BATON_NATS__REPLICAS", "3")
    assert refusal("nats: {ack_wait_s: soon}").startswith("baton.yaml:1: nats.ack_wait_s")


def test_a_conflict_between_the_file_and_a_variable_names_both(monkeypatch):
    monkeypatch.setenv("BATON_MODELS__DEFAULT__BACKEND", "openai")
    message = refusal("models:\n  default: {model: x}")
    assert message.startswith("baton.yaml:2, BATON_MODELS__DEFAULT__BACKEND: models.default")


@pytest.mark.parametrize(
    "text",
    [
        "database: {url: 'mysql://user:hunter2@host/baton'}",
        "database: 'postgresql://user:hunter2@host/baton'",
        "database: {uri: 'postgresql://user:hunter2@host/baton'}",
        "nats: {url: 'nats://user:hunter2/@host'}",
        "models: {a: {backend: openai, model: m, url: 'http://user:hunter2/@host'}}",
    ],
)
def test_a_refusal_never_repeats_a_password(text):
    with pytest.raises(BatonError) as raised:
        load(text)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_printed_settings_show_no_password():
    settings = load("database: {url: 'postgresql://u:hunter2@h/d'}\nnats: {url: nats://hunter2@h}")
    assert "hunter2" not in repr(settings)
    assert settings.database.url.get_secret_value() == "postgresql://u:hunter2@h/d"


def test_an_address_splits_into_host_and_port():
    assert split_address("localhost:0") == ("localhost", 0)
    assert split_address("[::1]:8080") == ("::1", 8080)
