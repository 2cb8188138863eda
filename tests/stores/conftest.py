import pytest

from support.redis_servers import RedisServer, redis_cluster

REDIS = [pytest.param(kind, marks=pytest.mark.slow) for kind in ("redis", "cluster")]


@pytest.fixture(scope="session")
def redis_nodes():
    with RedisServer() as server:
        yield [server]


@pytest.fixture(scope="session")
def cluster_nodes():
    with redis_cluster() as nodes:
        yield nodes


def empty_store(request):
    if request.param in ("memory", "sqlite"):
        return {"memory": "memory", "sqlite": "sqlite:///state.db"}[request.param]
    nodes = request.getfixturevalue(f"{request.param}_nodes")
    for node in nodes:
        node.client.flushall()
    return nodes[0].url


@pytest.fixture(params=["memory", "sqlite", *REDIS])
def url(request):
    return empty_store(request)


@pytest.fixture(params=["sqlite", *REDIS])
def shared_url(request):
    return empty_store(request)
