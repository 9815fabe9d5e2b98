# The IDs that the quick start's messages use, on top of the built-in ones.
name: travel
version: 1
agents:
  - {id: 9001, label: alice}
  - {id: 9002, label: bob}
concepts:
  - {id: 1300, label: flight-42}
relations:
  - {id: 510, label: wants-seats}
contexts:
  - {id: 7100, label: trip}
evidence:
  - {from: 5000, to: 5999}
