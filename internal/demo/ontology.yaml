name: travel
version: 1
concepts:
  - {id: 1300, label: flight-42}
relations:
  - {id: 510, label: wants-seats}
  - {id: 511, label: departs-at}
contexts:
  - {id: 7100, label: trip}
