"""What agents act with: Python functions, MCP servers, and the policy that gates every call."""
