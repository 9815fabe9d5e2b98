# No cert-manager, and tokens from an outside issuer alone.
tls: {secret: my-certificate}
keysSecret: my-keys
settings:
  auth:
    builtin: null
    issuers: [{issuer: "https://sso.example"}]
  agents:
    - {name: alice, id: 9001, identity: alice.example, issuer: "https://sso.example"}
