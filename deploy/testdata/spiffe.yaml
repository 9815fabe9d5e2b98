# Certificates from a SPIFFE Workload API.
settings:
  tls: {spiffe: "unix:///run/spiffe/agent.sock"}
extraVolumes: [{name: spiffe, csi: {driver: csi.spiffe.io, readOnly: true}}]
extraVolumeMounts: [{name: spiffe, mountPath: /run/spiffe, readOnly: true}]
