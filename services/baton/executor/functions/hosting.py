"""Performing a function's calls in the executor that runs it, with no baton sent."""

from collections.abc import Callable, Collection, Mapping, Sequence

from baton.broker.mesh import Mesh
from baton.core import ids
from baton.engine.effects import Clear, Perform, Procedure
from baton.engine.lanes import Lane
from baton.engine.outcomes import Report
from baton.mesh.v1.baton_pb2 import Header, Hop
from baton.worker.active import ActiveHop, Performer
from baton.worker.permits import Permit, permit_places

_SERVICE = "executor"


class Host:
    """`steps` performs any hop of an executor's, for the tools of those pools."""

    def __init__(self, mesh: Mesh, pools: Collection[str], steps: Performer) -> None:
        self.mesh = mesh
        self.permits = permit_places()
        self._stations = {(_SERVICE, pool) for pool in pools}
        self._steps = self._traced(steps)

    async def run(
        self,
        header: Header,
        procedure: Procedure[None],
        revise: Callable[[Report], None] = lambda _: None,
    ) -> None:
        """Carry out a procedure of `engine.calls`. `revise` sees each report before its commit."""
        call = _HostedCall(self, header, self._steps, revise)
        try:
            await self.mesh.ledgers.run(procedure, call)
        finally:
            call.permit.release()

    async def perform(self, order: Perform, performer: Performer) -> Report:
        """Do something that is no step, under the same limits of time and spending."""
        return await _HostedCall(self, order.state.header, self._traced(performer)).perform(order)

    def can_do(self, hops: Sequence[Hop]) -> bool:
        return self._stations.issuperset(map(self.mesh.ledgers.queues.station_of, hops))

    def _traced(self, performer: Performer) -> Performer:
        return self.mesh.tracer.hops(_SERVICE, performer) if self.mesh.tracer else performer


class _HostedCall:
    """It stops when whoever awaits it does."""

    def __init__(
        self,
        host: Host,
        header: Header,
        performer: Performer,
        revise: Callable[[Report], None] = lambda _: None,
    ) -> None:
        lane = Lane.BATCH if header.batch_id else Lane.SINGLE
        self.permit = Permit(host.permits, ids.tenant_key(header.tenant), lane)
        self.offer = host.can_do
        self._mesh, self._performer, self._revise = host.mesh, performer, revise

    async def perform(self, order: Perform) -> Report:
        self._revise(report := await ActiveHop(self._mesh, self._performer, self).perform(order))
        return report

    def clear(self, _: Clear) -> Mapping[bytes, bool]:
        return {}
