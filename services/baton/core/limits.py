"""Every fixed limit. Each is far above real use, and a refusal names the one that was passed."""

KIB = 1024
MIB = 1024 * KIB

# Values
MAX_VALUE_BYTES = 32 * MIB
"""A task's input, or a step's output, as JSON."""
INLINE_VALUE_BYTES = 4 * KIB
"""Larger values travel by reference."""

# Plans
MAX_PLAN_BYTES = 4 * MIB
"""A plan as JSON."""
MAX_PLAN_STEPS = 2_000
MAX_STEP_NAME_CHARS = 64
MAX_CHECKS = 100
"""On one step."""
MAX_ATTEMPTS = 100
MAX_SAMPLES = 1_000
MAX_TURNS = 1_000
"""Of a dialogue or a tool loop."""
MAX_SPEAKERS = 100

# Templates and files
MAX_NESTING = 64
"""Levels of lists and mappings in a workflow or configuration, or of syntax in a template."""
MAX_TEMPLATE_TOKENS = 20_000
"""Names, operators and literals in one template. A run of plain text counts as one."""
MAX_TEMPLATE_WORK = 256 * MIB
"""For one rendering: a unit for each character handled, and 32 for each value or operation."""
MAX_TEMPLATE_INTEGER_BITS = 4_096
MAX_PATTERN_CHARS = 10_000
MAX_YAML_BYTES = 4 * MIB
"""A workflow or configuration file, both as saved and with its aliases expanded."""
MAX_YAML_VALUES = 200_000
"""Keys and values in such a file, with its aliases expanded."""

# Running tasks

# Sandbox
SANDBOX_TIMEOUT_S = 30.0
"""Time spent computing or asleep, unless the step sets its own."""
SANDBOX_WALL_FACTOR = 20
"""However busy the machine, a run ends after this many times its time limit."""
SANDBOX_MEMORY_BYTES = 1024 * MIB
SANDBOX_SCRATCH_BYTES = 128 * MIB
SANDBOX_SCRATCH_FILES = 2000
SANDBOX_OPEN_FILES = 64
SANDBOX_THREADS = 64
SANDBOX_ERROR_CHARS = 2000
SANDBOX_LAST_VALUE_CHARS = MIB

# Tools
TOOL_TIMEOUT_S = 300.0
"""One call, unless the tool or its server sets its own."""
TOOL_ERROR_CHARS = 4000
TOOL_THREADS = 2048
"""Calls of one blocking tool that are still running, those that timed out included."""
MCP_CONNECT_TIMEOUT_S = 60.0
MCP_TOOLS = 10_000
"""Tools of one MCP server."""

# Inference

# Triton
TRITON_LOOKUP_TIMEOUT_S = 5.0
"""How long a server may take to describe a model."""
TRITON_DEFAULT_MAX_TOKENS = 4096
"""The longest answer unless `params` has `max_tokens`. Triton has no way to ask for no limit."""
TRITON_EMBEDDINGS_IN_FLIGHT = 128
"""Texts that one replica has at the embedding model at once."""

# Memory

# The private broker
NATS_INSTALL_STEP_S = 300
"""Each download or command that installs nats-server."""
BROKER_START_S = 300
"""Recovering a large store takes most of this."""
BROKER_STOP_S = 10
"""A server that has not stopped by then is killed."""

# Broker
