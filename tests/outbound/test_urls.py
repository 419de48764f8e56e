"""What the allow list lets through. Nothing here makes a connection."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from tt_persist._outbound.urls import AllowList, BadUrl, NotAllowed, Origin, Url, parse_url


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        (
            "hooks.test",
            ["https://hooks.test", "HTTPS://Hooks.TEST:443/a?b", "https://hooks.test#@other.test"],
            [
                "http://hooks.test",
                "http://hooks.test:443",
                "https://hooks.test:444",
                "https://hooks.test.",
                "https://a.hooks.test",
                "https://hooks.test.other.test",
                "https://other.test/hooks.test",
                "https://other.test?@hooks.test",
                "https://other.test#.hooks.test",
            ],
        ),
        (
            "https://*.Hooks.test/",
            ["https://a.hooks.test", "https://a.b.hooks.test/"],
            ["https://hooks.test", "https://badhooks.test", "https://a.hooks.test:8443"],
        ),
        (
            "http://hooks.test:*",
            ["http://hooks.test", "http://hooks.test:1"],
            ["https://hooks.test"],
        ),
        (
            "http://127.0.0.1:80",
            ["http://127.0.0.1"],
            ["http://localhost", "http://[::ffff:127.0.0.1]", "http://127.0.0.2"],
        ),
        ("http://[::1]:81", ["http://[0:0:0:0:0:0:0:1]:81/"], ["http://[::2]:81"]),
        ("*", ["https://any.test", "https://[::1]"], ["http://any.test", "https://any.test:8443"]),
    ],
)
def test_an_entry_allows_one_scheme_and_its_hosts_and_ports(entry, allowed, refused):
    rules = AllowList([entry])
    for url in allowed:
        assert rules.check(url) == parse_url(url)
    for url in refused:
        with pytest.raises(NotAllowed, match="--allow-outbound"):
            rules.check(url)


def test_an_empty_list_allows_nothing():
    with pytest.raises(NotAllowed):
        AllowList().check("https://hooks.test")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("hooks.test", "unknown scheme"),
        ("file:///secret", "unknown scheme"),
        (" http://hooks.test", "unknown scheme"),
        ("http:///secret", "missing host"),
        ("http://me:secret@hooks.test", "user name"),
        ("http://hooks.test\\@other.test", "user name"),
        ("http://hooks.test\\.other.test", "its host"),
        ("http://hooks%2etest", "its host"),
        ("http://hoo\N{KELVIN SIGN}s.test", "its host"),
        ("http://hooks\N{IDEOGRAPHIC FULL STOP}test", "its host"),
        ("http://.hooks.test", "its host"),
        ("http://*.hooks.test", "its host"),
        *((f"http://{ip}", "its host") for ip in ("127.1", "0x7f000001", "2130706433", "0")),
        *((f"http://{ip}", "its host") for ip in ("0177.0.0.1", "127.0.0.1.", "[::1%25lo]")),
        *((f"http://hooks.test:{port}", "its port") for port in ("", "0", "65536", "+80", "1:2")),
        ("http://hooks.test:\N{ARABIC-INDIC DIGIT EIGHT}", "its port"),
        ("http://hooks.test/secret\r\nHost: other.test", "control character"),
    ],
)
def test_a_url_that_could_be_read_in_two_ways_is_refused_whatever_the_list(url, cause):
    with pytest.raises(BadUrl, match=cause) as refusal:
        AllowList(["http://*:*"]).check(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "entry",
    [
        "",
        "ftp://a.test",
        "a.test/path",
        "me:secret@a.test",
        "a*.test",
        "*.*.test",
        "*.0.0.1",
        "a:b",
    ],
)
def test_a_malformed_entry_is_refused(entry):
    with pytest.raises(ValueError, match="is not like https://host") as refusal:
        AllowList([entry])
    assert "secret" not in str(refusal.value)


def test_a_target_is_encoded_once():
    origin = Origin("http", "a.test", 80)
    assert parse_url("http://a.test/x%2Fy z/é?q=1#f") == Url(origin, "/x%2Fy%20z/%C3%A9?q=1")
    assert parse_url("http://a.test?q") == Url(origin, "/?q")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"aB1.:@/?#\\%[]é ", "[::1]", "1.2.3.4", "a.test"]), max_size=7))
def test_the_library_dials_the_origin_that_was_checked(pieces):
    try:
        url = parse_url("http://" + "".join(pieces))
    except BadUrl:
        return
    dialled = URL(f"{url.origin}{url.target}", encoded=True)
    assert (dialled.scheme, dialled.raw_host, dialled.port, dialled.user) == (*url.origin, None)
