version: 1
description: The lead asks nobody by itself, so that a layout's own flow is all that it learns from.
patch: {agents: {lead: {delegates_to: null}}}
