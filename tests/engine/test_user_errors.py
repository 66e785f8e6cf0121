"""A user's faulty algorithm is stopped, and named with its line."""

import numpy as np
import pytest
from support import algorithm, centres, simulate

import desim as ds


def raises(client):
    yield client.sleep(1)
    return 1 / 0  # here


def overflows(client):
    yield client.sleep(10.0 ** (400 + client.id))  # here


def yields_a_number(client):
    yield 5  # here


def forgets_to_yield(client):
    g = client.gradient(client.initial_model)
    yield client.sleep(0.1 * g)  # here


def waits_forever(client):
    yield client.receive()  # here


def spins_without_time(client):
    while True:
        yield client.sleep(0)  # here


def sends_without_end(client):
    yield client.sleep(1)
    while True:
        client.send([], x=1)  # here


def never_yields_again(client):
    yield client.sleep(1)
    while True: np.zeros(1)  # here  # noqa: E701  # fmt: skip


def sends_to_a_stranger(client):
    client.send((client.id + 2) % 4, x=1)  # here
    yield client.sleep(1)


def reports_the_wrong_shape(client):
    yield client.sleep(1)
    client.report(np.zeros(9))  # here


def mixes_a_value(client):
    client.broadcast(x=1)
    (yield client.gather()).mix(np.zeros(3))  # here


def sends_without_a_name(client):
    client.broadcast(1)  # here
    yield client.gather()


def sleeps_without_yield(client):
    client.sleep(5)
    yield client.sleep(1)  # here


def mixes_privacy_units(client):
    yield client.private_gradient(client.initial_model, noise_multiplier=1)
    yield client.private_train(client.initial_model, 0.1, noise_multiplier=1, clipping="model")  # here


def broadcasts_twice(client):
    client.broadcast(x=1)
    client.broadcast(y=1)
    yield client.gather()  # here


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (raises, "ZeroDivisionError"),
        (overflows, "OverflowError"),
        (yields_a_number, "it yielded int"),
        (forgets_to_yield, "`yield` missing"),
        (waits_forever, "waits forever"),
        (spins_without_time, "loops without ending its round"),
        (sends_without_end, "loops without ending its round"),
        (never_yields_again, "loops without yielding"),
        (sends_to_a_stranger, "no out-neighbour"),
        (reports_the_wrong_shape, r"shape \(3,\)"),
        (mixes_a_value, "mix takes the name"),
        (sends_without_a_name, "sent by name"),
        (sleeps_without_yield, "no `yield` before it"),
        (mixes_privacy_units, "both records and clients"),
        (broadcasts_twice, "one broadcast"),
    ],
)
def test_the_message_has_the_cause_and_the_users_line(body, cause):
    limit_s = 0.2 if body is never_yields_again else 30
    with pytest.raises(ds.DesimError, match=cause) as caught:
        simulate(algorithm(body, cpu_limit_s=limit_s), ds.ring(4))
    assert "algorithm 'a'" in str(caught.value) and f"{__file__}, line" in str(caught.value)
    assert "# here" in str(caught.value)


def test_waiting_forever_is_noticed_while_faults_keep_the_clock_going():
    with pytest.raises(ds.DesimError, match="waits forever"):
        simulate(algorithm(waits_forever), network=ds.Network(ds.ring(3), faults=[ds.Churn(1, 1, keep_state=True)]))


def test_a_plain_function_is_refused():
    with pytest.raises(ds.DesimError, match="must be a generator"):
        simulate(algorithm(lambda client: None))


def test_results_before_a_failure_are_kept(tmp_path):
    scenario = ds.Scenario(ds.Network(ds.ring(4)), ds.Quadratic(centres(4)), {"ok": ds.DGD(), "bad": algorithm(raises)})
    with pytest.raises(ds.DesimError):
        ds.run(scenario, tmp_path / "run")
    with pytest.warns(ds.DesimWarning):
        run = ds.load(tmp_path / "run")
    assert run.status == "failed" and run.summary.algorithm.tolist() == ["ok"] and "ZeroDivision" in run.info["error"]


def test_an_unknown_setting_gets_the_known_ones():
    with pytest.raises(ds.DesimError, match=r"Swarm has no setting 'merg'\. Did you mean 'merge'"):
        ds.Swarm(merg="mean")


def picks_from_a_late_message(where, **attributes):
    def body(client):
        for t in client.rounds():
            if t == 1:
                client.broadcast(x=np.ones(3))
            else:
                client.report((yield client.receive(5, where=where))["x"])

    return simulate(algorithm(body, **attributes), ds.ring(2), ds.Link(0.1), rounds=2)


def test_a_faulty_filter_is_named_also_when_its_message_is_late():
    with pytest.raises(ds.DesimError, match=r"algorithm 'a' failed at client \d in round 2: ZeroDivisionError"):
        picks_from_a_late_message(lambda message: 1 / 0)


def test_a_filter_may_read_the_values_of_a_late_compressed_message():
    run = picks_from_a_late_message(lambda message: message["x"].sum() > 0, compression=ds.TopK(1.0))
    assert (run.models["a"] == 1).all()
