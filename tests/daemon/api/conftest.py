import pytest

from treadle._rpc.grpc_transport import GrpcTransport


@pytest.fixture
def api(client):
    transport = GrpcTransport(client.address, None, None)
    yield transport
    transport.close()
