from mawl.adapters import Adapter

ADAPTER = Adapter(())
