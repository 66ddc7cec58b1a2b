"""Where a hop's baton is sent: to a service, in a lane."""

from enum import StrEnum

from baton.mesh.v1 import baton_pb2
from baton.mesh.v1.baton_pb2 import Header, Hop


class Lane(StrEnum):
    """One tenant's queues at one service, most urgent first.

    Started tasks go before new ones, or a crowd of tasks would run breadth first and yield nothing
    until the end. Single tasks go before a batch's rows, because somebody is waiting for each.
    """

    SINGLE = "single"
    SINGLE_NEW = "single-new"
    BATCH = "batch"
    BATCH_NEW = "batch-new"

    def __init__(self, value: str) -> None:
        self.is_batch = value.startswith("batch")
        self.is_new = value.endswith("new")
        self.order = self.is_batch, self.is_new


FUNCTIONS = "functions"
"""Executors take these from queues of their own, or functions could hold every slot, all waiting
for steps that have none."""

_SERVICES = {
    baton_pb2.HOP_KIND_ENTER: "executor",
    baton_pb2.HOP_KIND_WORK: "executor",
    baton_pb2.HOP_KIND_CALL: "executor",
    baton_pb2.HOP_KIND_GATHER: "executor",
    baton_pb2.HOP_KIND_FINISH: "executor",
    baton_pb2.HOP_KIND_RUN: FUNCTIONS,
    baton_pb2.HOP_KIND_VERIFY: "verifier",
    baton_pb2.HOP_KIND_SELECT: "verifier",
    baton_pb2.HOP_KIND_PLAN: "planner",
}


def service_of(hop: Hop) -> str:
    return _SERVICES[hop.kind]


def lane_of(header: Header, hop: Hop) -> Lane:
    if header.batch_id:
        return Lane.BATCH_NEW if hop.first else Lane.BATCH
    return Lane.SINGLE_NEW if hop.first else Lane.SINGLE
