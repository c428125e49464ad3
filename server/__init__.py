"""The MCP server and the command line: a thin layer over `kernelbench_core`. All private."""
