"""Which tokens count. The identity provider is an HTTP server on loopback."""

import base64
import json
import time

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import ECAlgorithm, RSAAlgorithm

import parl
from parl_gateway import jwks, tokens
from parl_gateway.listener import host_of
from parl_schemas.settings import load_settings
from tests.services.gateway.inloop import SECRET, claims, gateway_on, next_event, token

OURS = {"iss": "https://id.shop.test", "aud": "parl"}
CHECKED = {"jwt_issuer": OURS["iss"], "jwt_audience": OURS["aud"]}


async def test_a_token_counts_only_if_all_of_it_is_right(engine):
    unsigned = jwt.encode(claims(**OURS), None, "none")
    refused = {
        "expired": token(**OURS, exp=time.time() - 60),
        '"exp"': token(**OURS, exp=None),
        "milliseconds": token(**OURS, exp=time.time() * 1000),
        "not yet valid": token(**OURS, nbf=time.time() + 600),
        "issuer": token(**OURS | {"iss": "https://id.shop.test.other"}),
        '"iss"': token(aud="parl"),
        "Audience": token(**OURS | {"aud": "billing"}),
        '"aud"': token(iss=OURS["iss"]),
        '"tenant_id"': token(None, **OURS),
        "128 letters": token("a/b", **OURS),
        "must be text": token(7, **OURS),
        "or a list": token(scope=1, **OURS),
        "Signature": jwt.encode(claims(**OURS), SECRET[::-1], "HS256"),
        "alg value": unsigned,
        "segments": "a-password",
    }
    async with gateway_on(engine, jwt_secret=SECRET, **CHECKED) as gateway:
        for cause, bad in refused.items():
            answer = await gateway.bearing(bad).get("/me")
            assert cause in answer.refusal(401) and bad not in answer.text
        for form in ({"scope": "approve x"}, {"scope": None, "scp": ["approve"]}):
            me = await gateway.of("acme", **OURS, **form).read("/me")
            assert (me["tenant"], me["scopes"]) == ("acme", ["read", "approve"])
        assert (await gateway.of(scope="submitter", **OURS).read("/me"))["scopes"] == []


async def test_a_stream_ends_with_its_token(engine, monkeypatch):
    async with gateway_on(engine, jwt_secret=SECRET) as gateway:
        path = await gateway.of().start("1. pay(1)")
        # The leeway lets it in however slow the machine is, and then counts for nothing.
        real = tokens._caller
        monkeypatch.setattr(tokens, "_caller", lambda c: real(c | {"exp": c["exp"] - 3610}))
        async with gateway.of().open("GET", f"{path}/events") as stream:
            assert stream.status == 200
            while event := await next_event(stream):
                assert event[1]["kind"] != "end"


async def test_keys_come_from_the_provider_and_may_be_replaced(engine, monkeypatch):
    old, new = rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP256R1())
    shared = {
        "kty": "oct",
        "kid": "shared",
        "k": base64.urlsafe_b64encode(SECRET.encode()).decode(),
    }
    published, fetches = None, []

    async def keys(request):
        fetches.append(request)
        status = 500 if published is None else 200
        return web.Response(text=json.dumps({"keys": published}), status=status)

    def caller(key, algorithm, kid):
        return gateway.bearing(jwt.encode(claims(**OURS), key, algorithm, {"kid": kid}))

    provider = web.Application()
    provider.router.add_get("/keys", keys)
    async with (
        TestServer(provider) as server,
        gateway_on(engine, jwks_url=str(server.make_url("/keys")), **CHECKED) as gateway,
    ):
        monkeypatch.setattr(jwks, "PAUSE_S", 0)
        assert "jwks_url" in (await caller(old, "RS256", "old").get("/me")).refusal(503)
        published = [RSAAlgorithm.to_jwk(old.public_key(), True) | {"kid": "old"}, shared]
        assert (await caller(old, "RS256", "old").read("/me"))["tenant"] == "acme"

        monkeypatch.setattr(jwks, "PAUSE_S", 600)
        assert "alg" in (await caller(SECRET, "HS256", "old").get("/me")).refusal(401)
        for kid in ("shared", "made-up"):
            assert "not among" in (await caller(SECRET, "HS256", kid).get("/me")).refusal(401)
        assert len(fetches) == 2

        monkeypatch.setattr(jwks, "PAUSE_S", 0)
        published = [ECAlgorithm.to_jwk(new.public_key(), True) | {"kid": "new"}]
        await caller(new, "ES256", "new").read("/me")
        (await caller(old, "RS256", "old").get("/me")).refusal(401)
        monkeypatch.setattr(jwks, "FRESH_S", 0)
        published = None  # The provider is down, and its last keys serve.
        await caller(new, "ES256", "new").read("/me")
        published = []  # It has withdrawn them all.
        (await caller(new, "ES256", "new").get("/me")).refusal(401)


async def test_with_tokens_any_host_is_served_but_no_other_origin(engine):
    async with gateway_on(engine, jwt_secret=SECRET) as gateway:
        proxied = {"Host": "parl.shop.test", "Origin": "https://parl.shop.test"}
        answer = await gateway.of().get("/me", proxied)
        assert answer.outcome()["authenticated"] and answer.headers["Cache-Control"] == "no-store"
        (await gateway.of().get("/me", proxied | {"Origin": "https://shop.test"})).refusal(403)
    assert host_of(load_settings(gateway_host="0.0.0.0", jwt_secret=SECRET)) == "0.0.0.0"


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"jwt_secret": "hunter2"}, "at least 32 bytes"),
        ({"jwks_url": "http://id.shop.test/keys"}, "https://"),
        ({"jwks_url": "https://id.shop.test/keys"}, "set jwt_issuer and jwt_audience"),
        ({"jwt_audience": "parl"}, "without jwt_secret or jwks_url"),
    ],
)
def test_authentication_that_is_weak_or_half_set_up_is_refused(settings, fault):
    with pytest.raises(parl.ConfigError, match=fault) as refused:
        host_of(load_settings(**settings))
    assert "hunter2" not in str(refused.value)
