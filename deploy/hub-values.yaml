# Values for a first hub, whose release is named hub. Copy this file, and give it to every install and upgrade.
image: uai-gateway:dev
settings:
  agents:
    - name: operator
      identity: spiffe://hub/operator
      grants: [uai:admin]
    - name: assistant
      id: 9001
      identity: spiffe://hub/agent/assistant
      grants: [uai:receive, uai:discover, uai:send:airline]
    - name: airline # deploy/kubernetes/sidecar.yaml runs it
      id: 9002
      identity: spiffe://hub/agent/airline
      grants: [uai:receive, uai:discover, uai:send:assistant]
