# A hub that dials one peer and answers another. Their CAs are not opened.
settings:
  ontologies: [travel.yaml]
  peers:
    - name: east
      address: east.example:7443
      ca: east-ca.pem
      identity: spiffe://east/gateway
      agents: [{from: 9600, to: 9699}]
      exports: [airline]
      ontologies: [travel]
    - name: west
      ca: west-ca.pem
      identity: spiffe://west/gateway
      agents: [{from: 1000000, to: 1999999}]
