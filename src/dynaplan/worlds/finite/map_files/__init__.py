"""Parsing of map text into cells. The entry point is `parser.parse_map`."""
