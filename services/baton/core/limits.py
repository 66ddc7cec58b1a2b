"""Every fixed limit. A refusal names the one that was passed."""

KIB = 1024
MIB = 1024 * KIB

# Values
MAX_VALUE_BYTES = 32 * MIB
"""A task's input, or a step's output, as JSON."""
MAX_TRANSCRIPT_BYTES = 3 * MAX_VALUE_BYTES
"""One step's conversation and tool log."""
INLINE_VALUE_BYTES = 4 * KIB
"""Larger values travel by reference."""

# Plans
MAX_PLAN_BYTES = 4 * MIB
"""A plan as JSON."""
MAX_PLAN_STEPS = 2_000
MAX_REGISTERED_PER_PLAN = 256
"""Registered workflows that one workflow names, at any depth."""
MAX_STEP_NAME_CHARS = 64
MAX_CHECKS = 100
"""On one step."""
MAX_ATTEMPTS = 100
MAX_SAMPLES = 1_000
MAX_ROUNDS = 100_000
MAX_TURNS = 1_000
"""Of a dialogue or a tool loop."""
MAX_SPEAKERS = 100
MAX_DURATION_S = 3_650 * 24 * 3_600
"""A timeout, or a budget of time."""
MAX_COUNT = 10**15
"""Any other whole number, such as a budget of tokens."""

# Templates and files
MAX_NESTING = 64
"""Levels of lists and mappings in a workflow or configuration, or of syntax in a template."""
MAX_TEMPLATE_TOKENS = 20_000
"""Names, operators and literals in one template. A run of plain text counts as one."""
MAX_TEMPLATE_WORK = 256 * MIB
"""For one rendering: a unit for each character handled, and 32 for each value."""
MAX_TEMPLATE_INTEGER_BITS = 4_096
MAX_PATTERN_CHARS = 20_000
"""A regular expression, with counted repeats such as x{5} written out."""
MAX_PATTERN_SECONDS = 1.0
MAX_YAML_BYTES = 4 * MIB
"""A workflow or configuration file, both as saved and with its aliases expanded."""
MAX_YAML_VALUES = 200_000
"""Keys and values in such a file, with its aliases expanded."""
MAX_RESULT_COLUMNS = 500
"""Fields of an object that get columns of their own in CSV or Parquet. Past it, one JSON column."""
MAX_UNPACKED_BYTES = 128 * MIB
"""A gzip file or a workbook may unpack to this, or to `MAX_UNPACKED_RATIO` times its size."""
MAX_UNPACKED_RATIO = 100
MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_COLUMNS = 16_384
MAX_SHEET_ROW_ELEMENTS = 500_000
"""XML elements in one row of a sheet."""
MAX_CELL_CHARS = 32_767
"""Longer text in .xlsx results goes on in further columns."""
OBJECT_STORE_SILENCE_S = 120.0
"""Before a request to S3 is sent again. A store may be long in joining an upload's parts."""

# Running tasks
MAX_ID_CHARS = 256
"""A task's id, or a memory namespace."""
MAX_ITEMS = 100_000
"""In the list of one `each`."""
DEFAULT_CONCURRENCY = 32
"""Items or samples of one step under way at once, unless it sets `concurrency`."""
MAX_PARALLEL = 512
"""Steps, items and samples of one task under way at once. Past this, the rest wait their turn."""
MAX_GOAL_DEPTH = 3
"""Goals within goals."""
MAX_REVISIONS = 2
"""New plans for a goal after its first has failed."""
MAX_CALLS_PER_TURN = 64
"""Tool calls in one answer of a model."""
DEFAULT_BUDGET_STEPS = 250_000
DEFAULT_BUDGET_MODEL_CALLS = 100_000
DEFAULT_BUDGET_TOKENS = 100_000_000
GOAL_BUDGET_STEPS = 2_000
"""This and the next two apply to a bare goal, whose size no person has chosen."""
GOAL_BUDGET_MODEL_CALLS = 500
GOAL_BUDGET_TOKENS = 2_000_000
SINGLE_TASK_SHARE = 0.125
"""Of a worker's slots, the share that a batch's rows may not take."""
SPARE_SLOT_SHARE = 0.125
"""When its slots are all taken, a worker lends up to this share more to tenants that hold few."""
MAX_TOOLS_OFFERED = 128
"""Providers refuse more, so a model that may use more is shown only the most relevant."""
TOOLS_OFFERED_CHARS = 64_000
"""The same for the tools' names, descriptions and schemas, unless the model's context is known."""
TOOLS_SHOWN = 10
"""Of the tools that globs grant, when they do not all fit."""
TOOL_RESULT_SHOWN_CHARS = 16_000
"""A model sees this much of a tool's result. The trail has all of it."""
MAX_UNUSABLE_ANSWERS = 3
"""Empty or cut-off answers in a row from a judge, a speaker, or a model that a tool asks."""
DEFAULT_SPEAKER_TOOL_TURNS = 32
"""Model turns within one turn of a dialogue, unless its speaker sets `max_tool_turns`."""
MAX_REPEATED_TURNS = 3
"""A model that makes the same calls and gets the same results this often is stopped."""
SUSPECT_DELIVERIES = 4
"""A message delivered this often may be what kills the processes that take it."""
SUSPECTS_AT_ONCE = 32
"""In one process, on their first start under suspicion. After that, each runs alone."""
MAX_DELIVERIES = 12
"""A baton that cannot even be failed by then becomes a dead letter."""
MAX_STRIKES = 3
"""A hop whose worker has died this often while it was a suspect fails its step."""

# The API and records
MAX_API_MESSAGE_BYTES = 128 * MIB
"""Room for a task's input and output together."""
MAX_JSON_VALUES = 5_000_000
"""In an input or an HTTP body, counted as its commas and opening brackets outside strings."""
MAX_JSON_NESTING = 500
"""Levels of lists and objects in the same."""
MAX_REQUEST_FIELDS = 200_000
"""Fields and items of one request, such as its rows and images. An input counts as one."""
API_TIMEOUT_S = 15.0
"""How long a request waits for the broker or the database before it fails as unavailable."""
MAX_ANSWER_BYTES = 256 * KIB
"""A person's answer to a question."""
MAX_WAIT_S = 3_600.0
"""How long one GetTask waits for its task to end."""
MAX_OPEN_REQUESTS = 20_000
"""At one gateway, watches included."""
MAX_PAGE_SIZE = 1_000
OVERVIEW_TASKS = 20_000
"""The most that one overview counts. Past that, its window is shortened."""
MAX_WORKFLOW_NAME_CHARS = 128
MAX_TENANT_KEYS = 10_000
"""Revoked ones included."""
KEY_REFRESH_S = 1.0
"""Between a gateway's looks for new and revoked keys."""
KEY_TRUST_S = 5.0
"""How long stored keys go on working when the database cannot confirm them."""
MAX_TITLE_CHARS = 200
RECORDER_BATCH_ENTRIES = 1_024
RECORDER_BATCH_BYTES = 32 * MIB
RECORDER_CATCH_UP_S = 3.0
"""How long a stopping recorder goes on, so that a local run leaves its records complete."""

# Live watching
WATCH_LEASE_S = 8.0
"""How long a task counts as watched after a live submission, or after its last watcher has left."""
WATCHER_LAG_BYTES = 4 * MIB
"""Text of ended calls that waits for one slow watcher. Past it, only their events are sent."""

# Batches
MAX_BATCH_ROWS = 100_000_000
"""Each trial of a row counts."""
MAX_TRIALS = 1_000
MAX_BATCH_WAITING_ROWS = 100_000
"""With this many rows waiting for a person, a batch starts no more until some are answered."""
MAX_BATCH_CAUSES = 100
"""Groups of failed or filtered rows that are counted apart."""
MAX_SCORES = 100
"""In one workflow."""
SCORING_AT_ONCE = 256
"""Tasks being scored, of one batch or of one tenant's single tasks."""
SCORE_NOTE_CHARS = 1_000
HISTOGRAM_BARS = 12
SHEETS_KEPT = 8
"""Batches whose scores a gateway holds in memory, to sort and filter their results by."""
CHANGED_ROWS_LISTED = 1_000
"""By a comparison, each way for each score. All are counted."""
MAX_REPORT_GROUPS = 1_000
"""Values of the field that a report is split by."""
MIN_TUNE_ROWS = 15
"""With fewer, even a gain on every held-out row could be chance."""
TUNE_LEARNING_ROWS = 100
"""The most that a search for better prompts makes its proposals from."""
TUNE_CHOOSING_ROWS = 200
"""The most that it tries each proposal on."""
TUNE_HELD_OUT_ROWS = 1_000
"""The most that it judges its winner on."""
BATCH_PAGE_BYTES = 4 * MIB
"""Rows that are read or released together, unless one alone is larger."""
BATCH_WINDOW_PER_SLOT = 1.5
"""Rows under way for each of the executors' slots: enough that no slot waits for a release."""
BATCH_FIRST_WINDOW = 128
BATCH_BUDGET_GROWTH = 4
"""A batch with a budget runs at most this many rows at once for each that has shown its cost."""
BATCH_BUDGET_GRACE = 0.05
"""The share by which a batch may pass its budget so that the rows under way can end."""
ROW_COUNTING_S = 10.0
"""After `--limit`, how long the file's rows are counted for, to say what they all would take."""
BATCH_LEASE_S = 10.0
"""How long a gateway has to submit the rows that it has claimed, before another does."""
REUSED_RUNS = 8
"""A row reuses the calls of this many of its runs: the best for each step, then the latest."""
MAX_EDITED_ROW_CHARS = 256 * KIB
"""A longer row is not compared with the one that stood in its place, so an edit makes it new."""
MAX_REUSED_BYTES = 16 * MIB
"""Of those calls' answers, for one row. Past this, the oldest are left out."""
BATCH_STRIKES = 50
"""A failed row is a strike. With this many, a batch pauses itself."""
BATCH_STRIKES_FORGIVEN = 19
"""By each row that does not fail, so strikes mount only while over 95% do."""
TARGET_PATIENCE_ROWS = 200
"""With no success in this many rows, a batch with a target pauses. A low yield is given longer."""
DISTINCT_BUCKET_ROWS = 32
"""The most rows in one of the buckets by which `distinct` finds rows that are worded alike."""

# Webhooks
WEBHOOK_BODY_BYTES = 20 * KIB
"""An event that would be longer goes without its largest fields."""
WEBHOOK_TIMEOUT_S = 15.0
"""How long a receiver has to answer."""
WEBHOOK_CONCURRENCY = 8
"""Requests in flight to one receiver."""
WEBHOOK_PROBE_S = 30.0
"""The longest pause between requests to a receiver that is away, unless it asks for more."""
WEBHOOK_LONGEST_PAUSE_S = 900.0
"""Between one event's attempts."""
WEBHOOK_RETRY_S = 3 * 24 * 3600.0
"""An event that has failed for this long is given up."""

# Planner
MAX_PLAN_REPAIRS = 2
"""Times that a model is shown what is wrong with its draft of a plan, and asked again."""
MAX_DRAFT_STEPS = 30
MAX_DRAFT_SAMPLES = 9
"""Of one step in a draft."""

# Sandbox
SANDBOX_TIMEOUT_S = 30.0
"""Time spent computing or asleep. A `code` step's `timeout` replaces it for the step's code,
and can only shorten it for a check."""
SANDBOX_WALL_FACTOR = 20
"""However busy the machine, a run ends after this many times its time limit."""
SANDBOX_MEMORY_BYTES = 1024 * MIB
SANDBOX_SCRATCH_BYTES = 128 * MIB
SANDBOX_SCRATCH_FILES = 2000
SANDBOX_OPEN_FILES = 64
SANDBOX_THREADS = 64
SANDBOX_ERROR_CHARS = 2000
SANDBOX_LAST_VALUE_CHARS = MIB
WORKSPACE_BYTES = 8 * MIB
"""The variables and files that the `python` tool keeps for its next call, before compression."""
TASK_WORKSPACES_BYTES = 256 * MIB
"""What all of a task's calls may store of those. Later ones keep `SMALL_WORKSPACE_BYTES`."""
SMALL_WORKSPACE_BYTES = 32 * KIB

# Tools
TOOL_TIMEOUT_S = 300.0
"""One call, unless the tool or its server sets its own."""
TOOL_ERROR_CHARS = 4000
TRACEBACK_CHARS = 8000
"""A longer traceback loses lines from its middle."""
TOOL_WORKERS = 512
"""Worker processes of one executor. Further calls of Python tools wait for one."""
BRIEF_CALL_S = 0.002
"""While a blocking tool's calls take less than this, those made together line up for one worker."""
TOOL_IMPORTS_BYTES = 2048 * MIB
"""Where each worker must import the tools' modules itself, only as many start as fit in this."""
TOOL_WORKER_IDLE_S = 60.0
"""A spare worker ends after this."""
TOOL_STOP_S = 0.25
"""How long a cancelled call has to clean up before its worker is killed."""
TOOL_BLOCKED_LOOP_S = 5.0
"""Calls leave a shared worker whose event loop is blocked for this long."""
MCP_CONNECT_TIMEOUT_S = 60.0
MCP_TOOLS = 10_000
"""Tools of one MCP server."""

# Python workflows
MAX_FUNCTION_DEPTH = 32
"""Python workflows within Python workflows."""
FUNCTION_CALLS_AT_ONCE = 256
"""Calls of one workflow that are under way at once. The rest wait their turn."""
JOURNALS_INLINE_BYTES = 16 * KIB
"""What a task's journals may share of its state. Moving a page of one out takes another write."""
FUNCTION_THREADS = 4096
"""Threads for `asyncio.to_thread`, where frameworks call blocking tools, in each process."""
FUNCTION_KEPT_S = 10.0
"""A workflow stays in memory through a sleep of up to this, or as long a wait for another."""
FUNCTION_BLOCKED_S = 0.25
"""Workflows leave an event loop that they share once blocking calls have held it for this long."""
FUNCTION_BUSY_S = 2.0
"""The same for one stretch of computing."""
FUNCTION_MEMORY_BYTES = 4096 * MIB
"""What a workflow's process may grow by. At half of this, it is given no more tasks."""
STRAY_WAIT_S = 300.0
"""The longest that a new side effect waits for a busy replay to ask for the earlier ones."""

# Inference
MODEL_CONNECT_TIMEOUT_S = 4.0
MODEL_FIRST_ANSWER_S = 3.0
"""An address that has never accepted a connection is reported as wrong after this long."""
MODEL_FUNCTION_THREADS = 64
"""Calls at once of a blocking Python function that is used as a model."""
MAX_MODEL_CALL_S = 3600.0
"""One request to a model server."""
MAX_MODEL_OUTAGE_S = 1800.0
"""How long throttling or an outage is waited out."""
MAX_RETRY_AFTER_S = 600.0
"""The longest pause that a server can ask for."""
MAX_PROMPT_FAILURES = 40
"""Server errors for one prompt while others were being answered. They span over a minute."""
MAX_MODEL_CONCURRENCY = 4096
"""Calls in flight at one endpoint from one replica, unless `max_concurrency` says otherwise."""
MAX_WAITING_MODEL_CALLS = 200_000
"""For one model, on one replica."""
MAX_CACHED_ANSWERS = 200_000
MAX_CACHED_ANSWER_BYTES = 256 * KIB

# Triton
TRITON_DEFAULT_MAX_TOKENS = 4096
"""The longest answer unless `params` has `max_tokens`. Triton has no way to ask for no limit."""
TRITON_TEXTS_PER_REQUEST = 32
"""For embedding. The Triton model's `max_batch_size` must be at least this."""

# Memory
MAX_NOTE_CHARS = 32 * KIB
"""One note, query or goal."""
MAX_MEMORY_NAME_CHARS = 512
"""A namespace, key, source or fingerprint."""
MAX_ENTRIES_PER_CALL = 1000
"""Notes added, entries listed, or ids and keys forgotten."""
MAX_SEARCH_HITS = 100
MAX_QUERY_WORDS = 32
"""Keyword search ignores the rest of a longer query."""
MAX_FINGERPRINTS_PER_PLAN = 32
"""Near-duplicate goals merged into one entry. The next starts another."""
PLANNING_LEASE_S = 90.0
"""How long the tasks with one goal wait for a planner that has gone silent."""
MAX_PLANNING_LEASES = 4
"""Tries at one goal's plan, in a row, before its tasks stop waiting for a better one."""
STALLED_MEMORY_S = 3.0
"""A planner that waits this long for an answer does without memory until it answers in time."""
STALLED_HINTS_S = 10.0
"""The same for hints, whose first search loads a model."""
STALLED_MEMORY_PAUSE_S = 5.0
"""Between the planner's tests of a stalled memory, which no task waits for."""
MAX_UNLEARNED_TASKS = 1_000_000
"""Ended goals that wait for memory to learn from them. Past it, the oldest are passed over."""
DRAFT_LIFETIME_S = 600.0
"""How long an unverified plan is offered after it was written or last worked."""
LEARNED_TASK_RETENTION_S = 7 * 24 * 3600.0
"""How long a repeated report of a task is recognised."""

# Database
DATABASE_CONNECT_TIMEOUT_S = 5.0
DATABASE_TIMEOUT_S = 60.0
"""One PostgreSQL statement, or a wait for SQLite's write lock."""

# The private broker
NATS_INSTALL_STEP_S = 300
"""Each download or command that installs nats-server."""
BROKER_START_S = 300
"""Recovering a large store takes most of this."""
BROKER_STOP_S = 10
"""A server that has not stopped by then is killed."""

# Monitoring
OVERVIEW_S = 4.0
"""A scrape that the broker keeps waiting longer goes without the whole system's gauges."""
CHILD_TIMEOUT_S = 4.0
"""With `--processes`, a child that is silent for longer fails the scrape or `/healthz`."""
OVERVIEW_FRESH_S = 0.5
"""Scrapes closer together than this share one reading of the broker."""
MAX_QUEUED_SPANS = 2048
"""Spans that a process holds for the collector. Past it, the oldest are dropped."""
SPAN_ATTRIBUTE_CHARS = 16_384
"""A longer text is cut short in a span, and each message at an eighth of this."""
SPAN_EXPORT_S = 3.0
"""Spans that the collector has not taken by then are dropped."""
DOCTOR_CONNECT_S = 5.0
"""How long `baton doctor` waits for the broker."""
DOCTOR_ANSWER_S = 30.0
"""How long it waits for any other part."""

# Broker
MESSAGE_BYTES = 512 * KIB
"""The most that one message carries: half of NATS's default `max_payload`."""
BATON_STATE_BYTES = 32 * KIB
"""A larger state is left out of batons, and read from the ledger."""
FRESH_BATON_S = 3.0
"""An older baton's task may have been cancelled meanwhile, so its ledger is read first."""
SLOW_MODEL_CALL_S = 2.0
"""A hop that has waited so long for a model lets a started task use its slot meanwhile."""
AWAKE_HOPS = 2304
"""Past so many in one worker, hops that wait for a model are dropped from memory meanwhile."""
LEG_S = 5.0
"""How long a worker runs a task's next hops locally, before it queues one for any replica."""
MAX_LOCAL_HOPS = 8
"""More hops than this from one commit are queued, so that they spread over the replicas."""
CLAIMS_AT_ONCE = 64
"""Tasks for which one worker is claiming side effects, or has quick ones under way."""
QUICK_CALL_S = 0.2
"""A call that has lasted this long no longer counts among those."""
STALL_S = 10.0
"""Whatever has been held up for this long says why."""
BROKER_REPLY_S = 5.0
"""A request that the broker has not answered by then is sent again."""
INTAKE_WATERMARK = 0.8
"""The share of the broker's storage past which new tasks are refused, so started ones have room."""
DISK_RESERVE_BYTES = 32 * MIB
"""What a private broker leaves of its disk for the database. `baton run` stops at twice this."""
MAX_BACKLOG = 1_000_000
"""Queued batons past which new tasks are refused."""
HEARTBEAT_S = 1.0
"""Between the heartbeats of a call."""
SILENT_SERVICE_BEATS = 5
"""A caller that misses this many sends its call to another replica."""
SILENT_CALLER_BEATS = 10
"""A service that has this many go unanswered abandons the caller's calls."""
PAYLOAD_LIFE_S = 600
"""How long the broker keeps a call's oversized request or response."""
VALUE_CACHE_BYTES = 64 * MIB
"""Large values that each process keeps at hand."""
MAX_DEAD_LETTERS = 100_000
