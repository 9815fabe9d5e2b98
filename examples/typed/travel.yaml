# The fields of a booking. "gateway id free 3 --ontology travel.yaml" gives IDs for more.
name: travel
version: 1
concepts:
  - {id: 601, label: economy}
  - {id: 602, label: business}
relations:
  - {id: 510, label: seats, object: integer, min: 1, max: 9}
  - {id: 512, label: cabin, object: id, one_of: [economy, business]}
  - {id: 520, label: booking, object: text, max: 12, description: The reference on the ticket}
  - {id: 521, label: total, object: decimal, min: 0, description: The price of all seats in euros}
