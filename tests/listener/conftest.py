import grpc
import pytest

from tests.listener.support import Service


@pytest.fixture
async def service(caplog):
    service = Service()
    service.port = await service.listener.start("127.0.0.1", 0)
    async with grpc.aio.insecure_channel(f"127.0.0.1:{service.port}") as channel:
        service.call = lambda name, data, **options: channel.unary_unary(f"/s/{name}")(
            data, **options
        )
        yield service
    await service.listener.stop(0)
    assert not [record for record in caplog.get_records("call") if record.name == "asyncio"]
