import pytest
from aiohttp.test_utils import RawTestServer

from tests.support.offline import write
from webhook.cache.cache import ClusterCache
from webhook.cache.policy_sources import PolicyFiles
from webhook.cluster.state import ClusterState
from webhook.server.app import Routes


@pytest.fixture
def serving(aiohttp_client, tmp_path):
    """Starts the application on these policies and this snapshot, and gives a client for it."""

    async def start(policies, cluster=()):
        cache = ClusterCache(PolicyFiles([write(tmp_path / "policies.yaml", *policies)]), ClusterState.of(cluster))
        client = await aiohttp_client(RawTestServer(Routes(cache).handle))
        client.cache = cache
        return client

    return start
