"""Tools of MCP servers, through the official SDK. Imported only when a server is configured."""
