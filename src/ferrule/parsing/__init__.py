"""Splits a chat answer, as it arrives, into reasoning, content and tool calls."""
