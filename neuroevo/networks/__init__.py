"""Peer network topologies, one per file."""
