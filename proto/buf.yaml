version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  ignore:
    - grpc # Not ours to name.
  ignore_only:
    # The daemon and its engines always ship together, so their protocol has no versions.
    PACKAGE_VERSION_SUFFIX:
      - treadle/internal
    # The manual's reference is generated only from treadle/v1.
    COMMENT_FIELD:
      - treadle/internal
    COMMENT_ENUM_VALUE:
      - treadle/internal
    COMMENT_ONEOF:
      - treadle/internal
