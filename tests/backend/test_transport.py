import socket
from email.utils import formatdate
from types import SimpleNamespace

import pytest
import requests

from scalebridge.backend import (
    Pacer,
    Unavailable,
    follow_pages,
    least_resources,
    never_sent,
    parse_retry_after,
)
from tests.support.waiting import free_port


def test_pages_are_followed_to_their_end():
    pages = {"": ("first", "2"), "2": ("second", None)}
    assert list(follow_pages("sets", pages.get, most_pages=2)) == ["first", "second"]


@pytest.mark.parametrize(
    ("following", "cause"),
    [
        (lambda token: "same", "the pages never end"),
        (lambda token: token + "x", "the list is over the limit of 5 pages"),
    ],
)
def test_endless_pages_are_an_error(following, cause):
    with pytest.raises(Unavailable, match=f"sets: {cause}"):
        list(follow_pages("sets", lambda token: ([], following(token)), most_pages=5))


def test_no_more_items_are_handed_over_than_allowed():
    kept = []
    with pytest.raises(Unavailable, match="sets: the list is over the limit of 5 items"):
        kept.extend(follow_pages("sets", lambda token: ([1, 2], token + "x"), most_items=5))
    assert kept == [[1, 2], [1, 2]]
    whole = follow_pages("sets", lambda token: ("page", None), most_items=1, count=lambda page: 1)
    assert list(whole) == ["page"]


def test_retry_after(clock):
    date = formatdate(clock.now() + 90, usegmt=True)
    headers = ["7", date, "1e9", None, "", "soon", "-1", "nan"]
    assert [parse_retry_after(each, clock) for each in headers] == [7, 90, 3600] + [None] * 5


def test_a_refused_connection_was_never_sent_but_a_silent_server_may_have_it():
    session = requests.Session()
    session.trust_env = False
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port, unsent in [(free_port(), True), (silent.getsockname()[1], False)]:
            with pytest.raises(requests.RequestException) as caught:
                session.post(f"http://127.0.0.1:{port}", timeout=(5, 0.1))
            assert never_sent(caught.value) == unsent


def test_mixed_machines_offer_the_least_of_what_all_have():
    offers = [{"cpu": 4, "memory": 32, "x.io/gpu": 1}, {"cpu": 8, "memory": 16}]
    assert (least_resources(offers), least_resources([])) == ({"cpu": 4, "memory": 16}, {})


def test_a_pacer_pauses_only_once_it_has_worked_for_a_while(monkeypatch):
    now, pauses = [0.0], []
    clock = SimpleNamespace(perf_counter=lambda: now[0], sleep=pauses.append)
    monkeypatch.setattr("scalebridge.backend.transport.time", clock)
    for _ in map(Pacer(), range(10)):
        now[0] += 0.0002
    assert len(pauses) == 3
