"""baton.v1.WorkflowService, apart from any transport."""

from baton.broker.deadline import api_deadline
from baton.gateway.api.assignments import Assignments
from baton.gateway.auth.callers import Caller
from baton.records import workflow_queries
from baton.records.database import Database
from baton.v1 import workflow_service_pb2 as api
from baton.v1.task_service_pb2 import Work
from baton.workflows.submission import check_name


class WorkflowApi:
    """Each method is the RPC of that name."""

    def __init__(self, assignments: Assignments, database: Database) -> None:
        self._assignments = assignments
        self._database = database

    async def register_workflow(
        self, caller: Caller, request: api.RegisterWorkflowRequest
    ) -> api.RegisterWorkflowResponse:
        work = Work(
            workflow=request.workflow,
            source_name=request.source_name,
            workflow_files=request.workflow_files,
        )
        async with api_deadline():
            name = request.name or (await self._assignments.outline_of(caller.tenant, work)).name
            await self._assignments.of(caller.tenant, work, registering=name)
            text = await self._assignments.standalone_text(work)
        workflow, created = await workflow_queries.add_version(
            self._database, caller.tenant, name, text
        )
        return api.RegisterWorkflowResponse(workflow=workflow, created=created)

    async def get_workflow(
        self, caller: Caller, request: api.GetWorkflowRequest
    ) -> api.GetWorkflowResponse:
        found = await workflow_queries.find_workflow(self._database, caller.tenant, request.name)
        return api.GetWorkflowResponse(workflow=found)

    async def get_workflow_inputs(
        self, caller: Caller, request: api.GetWorkflowInputsRequest
    ) -> api.GetWorkflowInputsResponse:
        found = await workflow_queries.find_workflow(self._database, caller.tenant, request.name)
        work = Work(workflow_name=f"{found.name}@{found.version}")
        outline = await self._assignments.outline_of(caller.tenant, work)
        return api.GetWorkflowInputsResponse(
            name=found.name,
            version=found.version,
            required_fields=outline.required_fields,
            optional_fields=outline.optional_fields,
        )

    async def validate_workflow(
        self, caller: Caller, request: api.ValidateWorkflowRequest
    ) -> api.ValidateWorkflowResponse:
        async with api_deadline():
            outline = await self._assignments.outline_of(caller.tenant, request.work)
            acting = await self._assignments.acting_in(outline)
        return api.ValidateWorkflowResponse(
            required_fields=outline.required_fields,
            optional_fields=outline.optional_fields,
            acting_tools=acting,
        )

    async def list_workflows(
        self, caller: Caller, request: api.ListWorkflowsRequest
    ) -> api.ListWorkflowsResponse:
        check_name(request.page_token, "page_token")
        return await workflow_queries.list_workflows(self._database, caller.tenant, request)
