"""TLS, mutual TLS and bearer tokens."""

import codecs
import time

import grpc
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from grpc import StatusCode
from jwt.utils import base64url_encode
from temporalio.client import Client
from temporalio.service import TLSConfig

from tests.frontend.harness import DEFAULT, OTHER, RUN, START, running, token
from tests.frontend.signing import KEY, PEM, STRANGERS_KEY, as_caller, public_pem, signed
from tests.rpc.certificates import issue
from tt_persist._api.tokens_pb2 import WorkflowTaskToken
from tt_persist._kinds.base.rpcs import Permission, Scope
from tt_persist._roles.frontend import bearer
from tt_persist._roles.frontend.access import Access, AccessError
from tt_persist._roles.frontend.unserved import Unserved
from tt_persist._runtime.clock import SkippingClock

PKCS8 = serialization.PrivateFormat.PKCS8
ADMIN = "temporal-system:admin"


@pytest.fixture
def file(tmp_path):
    def write(name, data):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


@pytest.fixture
def keys(file):
    return str(file("keys.pem", public_pem(KEY)))


@pytest.fixture
async def guarded(keys):
    async with running(access=Access(jwt_keys=keys)) as frontend:
        yield frontend


@pytest.mark.parametrize("skipping", [False, True])
async def test_no_rpc_of_any_service_is_open(keys, skipping):
    clock = SkippingClock() if skipping else None
    async with running(access=Access(jwt_keys=keys), test_clock=clock) as frontend:
        routes = frontend.service.dispatcher.rpcs.values()
        services = {route.descriptor.containing_service for route in routes}
        assert {"WorkflowService", "OperatorService", "TestService", "Health"} <= {
            service.name for service in services
        }
        forged = as_caller(ADMIN, key=STRANGERS_KEY)
        for method in (method for service in services for method in service.methods):
            for caller in ({}, forged):
                error = await frontend.refusal(method.name, **caller)
                assert error.code() == StatusCode.UNAUTHENTICATED, method.full_name
        assert frontend.roles.calls == []


async def test_a_role_in_one_namespace_opens_nothing_in_another(guarded):
    caller, for_anyone = as_caller(f"{OTHER.name}:admin"), set()
    for rpc, route in guarded.routes.items():
        if route.permission is Permission.NONE:
            for_anyone |= set() if isinstance(route.serve, Unserved) else {rpc}
            continue
        attempts = [{}]
        if route.token_type:
            task = {"task_token": token(route.token_type, DEFAULT)}
            attempts = [task, {**task, "namespace": ""}]
        elif route.scope is Scope.NAME:
            attempts.append({"namespace": ""})
        for fields in attempts:
            error = await guarded.refusal(rpc, **caller, **fields)
            assert error.code() == StatusCode.PERMISSION_DENIED, rpc
    assert for_anyone == {"Check", "GetSearchAttributes", "GetSystemInfo"}

    for rpc, by_id in (("DescribeNamespace", "id"), ("DeleteNamespace", "namespace_id")):
        error = await guarded.refusal(rpc, namespace=OTHER.name, **{by_id: DEFAULT.id}, **caller)
        assert "Only one of" in error.details()
    assert guarded.roles.calls == []


async def test_a_reader_can_only_read(guarded):
    reads = ("Describe", "Get", "List", "Count", "Scan", "Query", "PollWorkflowExecutionUpdate")
    reads += ("ReadStream", "PollActivityExecution")
    caller = as_caller("temporal-system:read")
    for rpc, route in guarded.routes.items():
        if route.permission is not Permission.NONE and not rpc.startswith(reads):
            task = {"task_token": token(route.token_type)} if route.token_type else {}
            error = await guarded.refusal(rpc, **caller, **task)
            assert error.code() == StatusCode.PERMISSION_DENIED, rpc


@pytest.mark.parametrize(
    ("permissions", "allowed"),
    [
        (["default:worker", "default", ":admin", "default:root", 7], 0),
        (["default:read"], 1),
        (["default:WRITE", "default:read"], 2),
        (["temporal-system:write"], 2),
        (["default:admin"], 3),
    ],
)
async def test_each_role_includes_those_below(guarded, permissions, allowed):
    caller = as_caller(*permissions)
    ladder = [
        ("DescribeWorkflowExecution", {"execution": RUN}, "default:read"),
        ("StartWorkflowExecution", START, "default:write"),
        ("UpdateNamespace", {}, "default:admin"),
    ]
    for rpc, fields, _ in ladder[:allowed]:
        await guarded.call(rpc, **fields, **caller)
    for rpc, fields, needed in ladder[allowed:]:
        assert needed in (await guarded.refusal(rpc, **fields, **caller)).details()


@pytest.mark.parametrize(
    "kind",
    [
        "start_child_workflow_execution",
        "signal_external_workflow_execution",
        "request_cancel_external_workflow_execution",
    ],
)
async def test_commands_need_the_role_in_the_namespace_they_name(guarded, kind):
    rpc = "RespondWorkflowTaskCompleted"
    commands = [{}, {f"{kind}_command_attributes": {"namespace": OTHER.name}}]
    fields = {"task_token": token(WorkflowTaskToken), "commands": commands}
    error = await guarded.refusal(rpc, **fields, **as_caller("default:write", "other:read"))
    assert error.code() == StatusCode.PERMISSION_DENIED
    await guarded.forwarded(rpc, **fields, **as_caller("default:write", "other:write"))


async def test_bad_tokens_name_the_cause(keys):
    good = {"aud": ["us", "them"], "iss": "idp"}
    async with running(access=Access(jwt_keys=keys, jwt_audience="us", jwt_issuer="idp")) as server:
        await Client.connect(server.address, api_key=signed(**good), tls=False)
        for header, cause in [
            ("Basic dXNlcg==", "needs the header"),
            ("Bearer", "not a well-formed JWT"),
            ("Bearer a.b.c", "not a well-formed JWT"),
            (f"Bearer {base64url_encode(b'[' * 3000).decode()}.e30.AA", "not a well-formed JWT"),
            (f"Bearer {signed(**good, exp=1)}", "expired"),
            (f"Bearer {signed(**good, nbf=time.time() + 3600)}", "not yet valid"),
            (f"Bearer {signed(iss='idp', aud='them')}", "Audience"),
            (f"Bearer {signed(iss='idp')}", "aud"),
            (f"Bearer {signed(iss='other', aud='us')}", "issuer"),
            (f"Bearer {signed(**good, key=None, algorithm='none')}", "not signed"),
            (f"Bearer {signed(**good, key='s' * 32, algorithm='HS256')}", "not signed"),
        ]:
            error = await server.refusal("GetSystemInfo", metadata=[("authorization", header)])
            assert (error.code(), cause in error.details()) == (StatusCode.UNAUTHENTICATED, True)


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"aud": "billing"}, "--jwt-audience"),
        ({"aud": ["billing", "wiki"]}, "--jwt-audience"),
        ({"exp": None}, '"exp"'),
    ],
)
async def test_keys_alone_admit_no_token_for_another_service_or_for_ever(guarded, claims, cause):
    error = await guarded.refusal("GetSystemInfo", **as_caller(ADMIN, **claims))
    assert (error.code(), cause in error.details()) == (StatusCode.UNAUTHENTICATED, True)


@pytest.mark.parametrize("claims", [{"jti": 7}, {"exp": 10**400}, {"sub": "ada"}])
async def test_unusual_but_valid_claims_are_accepted(guarded, claims):
    await guarded.forwarded("StartWorkflowExecution", **START, **as_caller(ADMIN, **claims))


async def test_the_permissions_claim_can_have_another_name(keys):
    name = "https://example.com/roles"
    async with running(access=Access(jwt_keys=keys, jwt_permissions_claim=name)) as frontend:
        rpc = "StartWorkflowExecution"
        await frontend.forwarded(rpc, **START, **as_caller(**{name: ["default:write"]}))
        error = await frontend.refusal(rpc, **START, **as_caller("default:write"))
        assert error.code() == StatusCode.PERMISSION_DENIED


async def test_a_remembered_token_still_expires(guarded, monkeypatch):
    monkeypatch.setattr(bearer, "_CLOCK_SKEW_SECONDS", 3600)
    caller = as_caller(exp=int(time.time()) - 60)
    await guarded.call("GetSystemInfo", **caller)
    monkeypatch.setattr(bearer, "_CLOCK_SKEW_SECONDS", 0)
    assert "expired" in (await guarded.refusal("GetSystemInfo", **caller)).details()


async def test_a_pem_file_may_hold_several_keys_and_certificates(file):
    certificate, certified_key = issue("idp")
    keys = {
        "RS256": rsa.generate_private_key(65537, 2048),
        "EdDSA": ed25519.Ed25519PrivateKey.generate(),
    }
    data = b"".join([b"# ours\n", *map(public_pem, [*keys.values(), KEY]), certificate])
    path = file("keys.pem", data.replace(b"\n", b"\r\n"))
    async with running(access=Access(jwt_keys=str(path))) as frontend:
        for algorithm, key in [*keys.items(), ("ES256", certified_key)]:
            await frontend.call("GetSystemInfo", **as_caller(key=key, algorithm=algorithm))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "neither valid PEM nor a JWKS"),
        (b"[1]", "neither valid PEM nor a JWKS"),
        (b'{"keys": [1]}', "neither valid PEM nor a JWKS"),
        (b"-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----", "neither valid PEM"),
        (KEY.private_bytes(PEM, PKCS8, serialization.NoEncryption()), "no RSA, ECDSA or EdDSA"),
        (b'{"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}', "no RSA, ECDSA or EdDSA"),
    ],
    ids=["empty", "list", "no keys", "damaged", "private", "shared secret"],
)
async def test_bad_key_files_name_the_cause(file, data, cause):
    with pytest.raises(AccessError, match=cause):
        async with running(access=Access(jwt_keys=str(file("keys", data)))):
            pass


async def test_tls_and_mutual_tls(file):
    authority, other_authority = issue("authority"), issue("other")
    certificate, key = issue("server", authority)
    as_saved_on_windows = codecs.BOM_UTF8 + certificate.replace(b"\n", b"\r\n")
    tls = {"tls_cert": file("cert", as_saved_on_windows), "tls_key": file("key", key)}

    def connect(frontend, identity=(None, None)):
        config = TLSConfig(authority[0], "server", *identity)
        return Client.connect(frontend.address, tls=config)

    assert not Access(**tls).authenticates
    async with running(access=Access(**tls)) as frontend:
        await connect(frontend)
        assert (await frontend.refusal("GetSystemInfo")).code() == StatusCode.UNAVAILABLE

    mutual = Access(**tls, tls_client_ca=file("ca", authority[0]))
    assert mutual.authenticates
    async with running(access=mutual) as frontend:
        await connect(frontend, issue("client", authority))
        for identity in ((None, None), issue("client", other_authority)):
            credentials = grpc.ssl_channel_credentials(authority[0], *reversed(identity))
            options = [("grpc.ssl_target_name_override", "server")]
            async with grpc.aio.secure_channel(frontend.address, credentials, options) as channel:
                frontend.channel = channel
                assert (await frontend.refusal("GetSystemInfo")).code() == StatusCode.UNAVAILABLE


async def test_an_intermediate_client_ca_admits_its_own_clients_alone(file):
    root = issue("root")
    ours, theirs = (issue(name, root, intermediate=True) for name in ("ours", "theirs"))
    certificate, key = issue("server", root)
    access = Access(
        tls_cert=file("cert", certificate),
        tls_key=file("key", key),
        tls_client_ca=file("ca", ours[0]),
    )
    async with running(access=access) as frontend:

        def connect(authority):
            certificate, key = issue("client", authority)
            config = TLSConfig(root[0], "server", certificate + authority[0], key)
            return Client.connect(frontend.address, tls=config)

        await connect(ours)
        for stranger in (theirs, root):
            with pytest.raises(RuntimeError):
                await (await connect(stranger)).service_client.check_health()


def test_bad_tls_settings_name_the_cause(file, tmp_path):
    certificate, key = issue("server")
    good = {"tls_cert": file("cert", certificate), "tls_key": file("key", key)}
    locked = KEY.private_bytes(PEM, PKCS8, serialization.BestAvailableEncryption(b"secret"))
    for change, cause in [
        ({"tls_key": None}, "both a certificate and its private key"),
        ({"tls_cert": None, "tls_key": None, "tls_client_ca": tmp_path}, "server's own"),
        ({"jwt_audience": "us"}, "needs the keys"),
        ({"tls_cert": tmp_path / "missing"}, "missing: No such file"),
        ({"tls_cert": good["tls_key"]}, "holds no valid PEM certificate"),
        ({"tls_key": good["tls_cert"]}, "holds no PEM private key"),
        ({"tls_key": file("another", issue("server")[1])}, "does not belong"),
        ({"tls_key": file("locked", locked)}, "has a passphrase"),
        ({"tls_client_ca": file("empty", b"")}, "client CA .* holds no valid PEM certificate"),
    ]:
        with pytest.raises(AccessError, match=cause):
            Access(**{**good, **change}).ssl_context()
