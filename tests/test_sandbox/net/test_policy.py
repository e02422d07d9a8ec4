"""Outbound rules, tested on the decision. Nothing here dials."""

import pytest

from sandbox.net import policy
from sandbox.net.policy import EgressDenied, Reach, Rule, Target, parse_pattern


def target(method="GET", scheme="https", host="shop.test", port=443, path="/"):
    return Target(method, scheme, host, port, path)


@pytest.mark.parametrize(
    ("pattern", "request_", "matches"),
    [
        ("shop.test", {}, True),
        ("HTTPS://Shop.Test:443", {}, True),
        ("shop.test", {"scheme": "http", "port": 80}, False),
        ("shop.test", {"port": 8443}, False),
        ("shop.test", {"host": "shop.test.evil.test"}, False),
        ("shop.test:*", {"port": 8443}, True),
        ("http://shop.test", {"scheme": "http", "port": 80}, True),
        ("*://shop.test", {"scheme": "http", "port": 80}, True),
        ("*://shop.test", {"scheme": "http", "port": 443}, False),
        ("*.shop.test", {"host": "a.b.shop.test"}, True),
        ("*.shop.test", {}, False),
        ("*.shop.test", {"host": "evilshop.test"}, False),
        ("shop.*", {}, True),
        ("*", {}, True),
        ("*://*:*", {"scheme": "http", "port": 1}, True),
        ("http://[::1]:8080", {"scheme": "http", "host": "[::1]", "port": 8080}, True),
    ],
)
def test_patterns(pattern, request_, matches):
    assert parse_pattern(pattern).matches(target(**request_)) == matches


@pytest.mark.parametrize(
    "pattern", ["", "ftp://a", "a/", "a:b", "a:99999", "u@a", "*a*", "a*b", "é.test"]
)
def test_bad_patterns(pattern):
    with pytest.raises(ValueError):
        parse_pattern(pattern)


ADDRESSES = {
    Reach.LOCAL: "127.0.0.1 127.9.9.9 ::1 0.0.0.0 :: 169.254.169.254 fe80::1 ::ffff:127.0.0.1 "
    "::ffff:169.254.169.254 64:ff9b::7f00:1 2002:7f00:1:: ::127.0.0.1",
    Reach.PRIVATE: "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 fd00::1 224.0.0.1 255.255.255.255 "
    "::ffff:10.0.0.1 64:ff9b::a00:1",
    Reach.PUBLIC: "93.184.216.34 2606:2800:220:1::1 ::ffff:93.184.216.34",
}


@pytest.mark.parametrize("reach", ADDRESSES)
def test_how_far_in_an_address_is(reach):
    assert {policy.reach_needed(address) for address in ADDRESSES[reach].split()} == {reach}


def test_only_a_literal_host_reaches_loopback_and_a_bare_star_only_public_addresses():
    patterns = "*://*:*", "*.corp.test", "127.*", "localhost"
    reaches = [Reach.PUBLIC, Reach.PRIVATE, Reach.PRIVATE, Reach.LOCAL]
    assert [parse_pattern(pattern).reach for pattern in patterns] == reaches


def test_one_rule_must_match_the_origin_the_method_and_the_regex():
    context = parse_pattern("shop.test")
    cart = Rule(context, ["PUT"], policy.compile_url_regex(r"^PUT https://shop\.test/v2/cart$"))
    rules = [Rule(context, ["GET", "post"]), cart, Rule(context, [])]
    assert policy.matching(rules, target("PUT", path="/v2/cart")) == [cart]
    refused = {
        "pattern": target(host="other.test"),
        "methods": target("POST"),
        "request_url_regex": target("PUT", path="/v2/admin"),
    }
    for lacking, request in refused.items():
        with pytest.raises(
            EgressDenied, match=f'matching {lacking}.*pattern = "https://{request.host}"'
        ):
            policy.matching(rules, request)


@pytest.mark.parametrize(
    ("content_type", "body", "sent"),
    [
        ("text/plain; charset=utf-8", b"k=PH", b'k=a"&b'),
        ("Application/JSON", b'["PH"]', b'["a\\"&b"]'),
        ("application/ld+json", b'["PH"]', b'["a\\"&b"]'),
        ("application/x-www-form-urlencoded", b"k=PH", b"k=a%22%26b"),
        ("application/octet-stream", b"PH", b"PH"),
        ("", b"PH", b"PH"),
        ("text/plain", b"PH\xff", b"PH\xff"),
    ],
)
def test_a_secret_goes_only_into_a_text_body(content_type, body, sent):
    rule = Rule(parse_pattern("shop.test"), "*", None, ["KEY"], ["body"])
    secrets = policy.Secrets([rule], {"KEY": ("PH", 'a"&b')})
    assert secrets.in_body(body, content_type) == sent
    assert (secrets.in_header("PH"), secrets.in_query("k=PH")) == ("PH", "k=PH")
