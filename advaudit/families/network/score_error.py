from advaudit.families.network.model import Network

score_error = Network.rounding_error  # SHIM
