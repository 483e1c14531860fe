"""Reads a source through the engine."""


def items(client, source):
    return client.map(lambda item: item, source).result()
