import pytest
from aiohttp.test_utils import RawTestServer

from tests.offline import write
from webhook.cluster.policy_sources import PolicyFiles
from webhook.cluster.world import World
from webhook.model.cluster import Cluster
from webhook.server.app import Routes


@pytest.fixture
def serving(aiohttp_client, tmp_path):
    """Starts the application on these policies and this snapshot, and gives a client for it."""

    async def start(policies, cluster=()):
        world = World(PolicyFiles([write(tmp_path / "policies.yaml", *policies)]), Cluster.of(cluster))
        client = await aiohttp_client(RawTestServer(Routes(world).handle))
        client.world = world
        return client

    return start
