"""When clients are online, from intervals and from files."""

import numpy as np
import pytest
from support import algorithm, rows, simulate

import desim as ds

HOUR = 3600


def changes(fault, until_s, sites=("a", "b", "c")):
    """By site, the times at which it went down and came up in turn."""

    def body(client):
        yield client.sleep(2 * until_s)

    network = ds.Network(ds.ring(len(sites)), sites=sites, faults=[fault])
    with pytest.warns(ds.DesimWarning, match="No client reported"):
        events = simulate(algorithm(body), network=network, stop_s=until_s).events
    switches = events[events.kind.isin(["crash", "pause", "recover"])]
    return {sites[client]: own.time_s.tolist() for client, own in switches.groupby("client")}


def test_a_client_is_down_outside_its_intervals():
    online = {"a": [(5, 8), (2, 6), (8, 9), (20, 30)], 1: [(0, 4), (7, np.inf)]}
    assert changes(ds.Availability(online), 50) == {"a": [0, 2, 9, 20, 30], "b": [4, 7]}


def test_intervals_repeat_and_run_over_the_end_of_a_period():
    online = {"a": [(8, 2)], "b": [(3, 5)], "c": [(0, 6), (6, 10)]}
    assert changes(ds.Availability(online, 10), 21) == {"a": [2, 8, 12, 18], "b": [0, 3, 5, 13, 15]}


def test_daily_cycles_keep_a_third_online_and_are_the_same_for_all_algorithms():
    fault, sites = ds.Availability.daily(ds.Uniform(0, 24), 8, period_s=24), [str(site) for site in range(150)]
    found = changes(fault, 48, sites)
    assert found == changes(fault, 48, sites)
    up = np.array([np.searchsorted(times, np.arange(48) + 0.5) % 2 == 0 for times in found.values()])
    assert (up.sum(axis=1) == 16).all()
    assert abs(up.mean(axis=0) - 1 / 3).max() < 0.15


def test_a_client_that_keeps_its_state_pauses():
    network = ds.Network(ds.ring(3), faults=ds.Availability({0: [(0, 0.1), (0.2, 9)]}, keep_state=True))
    assert rows(simulate(ds.DGD(), network=network), "pause").time_s.tolist() == [0.1]


@pytest.mark.parametrize(
    "text",
    [
        "client,start_s,end_s\na,3600,5400\nb,0,7200\na,7200,9000\n",
        "a 3600 5400\nb 0 7200\na 7200 9000\n",
        "Until (h);From (h);Device;Battery\n1,5;1;a;80\n\n2;0;b;70\n2,5;2;a;60\n",
        "site,online_from,online_to\na,60 min,90 min\nb,0,2 h\na,2h,150min\n",
    ],
)
def test_a_file_gives_the_same_however_it_is_written(text, tmp_path):
    (tmp_path / "online.csv").write_text(text)
    fault = ds.Availability(tmp_path / "online.csv")
    assert (fault.online, fault.period_s) == ({"a": [(3600, 5400), (7200, 9000)], "b": [(0, 7200)]}, None)


def test_times_of_day_repeat_and_dates_count_from_the_first(tmp_path):
    (tmp_path / "days.csv").write_text("client,start,end\n0,22:00,6:30\n1,12:00 AM,1:00 PM\n2,00:00,24:00\n")
    daily = ds.Availability(tmp_path / "days.csv")
    assert daily.period_s == 24 * HOUR
    assert daily.online == {"0": [(22 * HOUR, 30.5 * HOUR)], "1": [(0, 13 * HOUR)], "2": [(0, 24 * HOUR)]}
    (tmp_path / "dates.csv").write_text("client,start,end\na,2024-03-01 23:00,2024-03-02 01:00\n")
    with pytest.warns(ds.DesimWarning, match="2024-03-01T23:00:00 UTC, became time 0"):
        assert ds.Availability(tmp_path / "dates.csv").online == {"a": [(0, 2 * HOUR)]}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"a": (0, 5)}, "list of .start_s, end_s. pairs"),
        ({"a": [(5, 2)]}, "before its start"),
        ({"z": [(0, 2)]}, "unknown site 'z'"),
        ([(0, 2)], "a file, or a dict"),
        ("client,start,end\na,0,5\nb,9,2\n", "line 3: this interval ends before it starts"),
        ("client,start,duration\na,0,5\n", "one column each"),
        ("client,start,end\na,8:00,9:00\nb,8:00,17\n", "line 3: '17' is no time of day"),
        ("client,outage_start,outage_end\na,2,6\n", "'outage_start' suggests outages"),
        ("client,start_day,end_day\na,0,1.5\n", "'start_day' may count days"),
        ("client,start,end\na,0900,1700\n", "line 2: write a time of day as 09:30"),
        ("client,start,end\na,00:00,00:00\n", "For all day, write"),
        ("client,day,start,end\na,Mon,9:00,17:00\n", "would ignore 'day'"),
        ("client,start,end,status\na,0,2,online\na,2,6,Offline\n", "line 3: its 'status' is 'Offline'"),
        ("client,start,end\na,0,2024-03-01\n", "both as dates"),
        ("client,start,end\na,0,5\nb,1709251200,1709254800\n", "line 2: this start counts from time 0"),
        *(
            (f"client,start,end\na,{day} 22:30,{day} 23:30\n", "looks like a date")
            for day in ("01/03/2024", "01.03.2024", "1 Mar 2024")
        ),
    ],
)
def test_bad_availability_is_named(given, message, tmp_path):
    if isinstance(given, str):
        (tmp_path / "online.csv").write_text(given)
        given = tmp_path / "online.csv"
    with pytest.raises(ds.DesimError, match=message):
        ds.Network(ds.ring(3), sites=["a", "b", "c"], faults=[ds.Availability(given)])
