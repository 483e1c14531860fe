version: v2
lint:
  use:
    - STANDARD
    - COMMENT_SERVICE
    - COMMENT_RPC
    - COMMENT_MESSAGE
    - COMMENT_ENUM
  ignore:
    - grpc # Not ours to name.
  ignore_only:
    # The daemon and its engines always ship together, so their protocol has no versions.
    PACKAGE_VERSION_SUFFIX:
      - treadle/internal
