version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  except:
    # The services are uai.gateway.v1.Gateway, Admin and Peer.
    - SERVICE_SUFFIX
  ignore_only:
    # A link is the same in both directions.
    RPC_REQUEST_RESPONSE_UNIQUE: [proto/uai/gateway/v1/peer.proto]
    RPC_REQUEST_STANDARD_NAME: [proto/uai/gateway/v1/peer.proto]
    RPC_RESPONSE_STANDARD_NAME: [proto/uai/gateway/v1/peer.proto]
breaking:
  use:
    - FILE
