"""treadle.asyncio against the standard asyncio and mt-asyncio, all on free-threaded Python."""
