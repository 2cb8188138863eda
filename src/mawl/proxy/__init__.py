"""`mawl mcp proxy`: the gate between an MCP client and a server, neither of which knows of mawl.

    client ─ stdio.py or listener.py ─▶ session.py ─▶ child.py or remote.py ─ server

Each client has a `Session` with a server connection of its own. A session decides through the MCP adapter's
`JsonLink`. The SDK's transports are not used: they drop the fields that they do not know, most take a message
of any size, and its first releases have no Streamable HTTP.
"""
