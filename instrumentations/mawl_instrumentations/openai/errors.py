"""The client's own errors, for injected faults."""

from functools import partial

import openai

from mawl_instrumentations.clients import own_error

client_error = partial(own_error, openai)
