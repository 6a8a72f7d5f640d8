"""Runs one team on many machines. Temporal assigns and retries the children's turns, with the usual scheduler and loop.

A turn is one standalone activity on the workers' task queue. Its calls to the team are activities on a second queue,
served by the coordinator: the process that has the team open. All machines only make outbound connections to Temporal.
"""

from ramet.errors import require_extra

require_extra("A cluster", "cluster", "temporalio")
