"""The protocol: its .proto files, the generated code, and the codecs for arrays."""

PROTOCOL_VERSION = 1
MAX_BITS = 256
MAX_SYMBOLS = 2**16  # the limit on vocabulary size times message length
FULL_SIGHT = "full_sight"  # the name of the policy in which a team's critic acts
# The checkpoint part that holds the normalizer of an Explorer from another run.
EXPLORER_SCALE = "explorer_scale"
