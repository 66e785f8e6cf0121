"""The one path of a message: codec, relay, lines, link and mailbox."""
